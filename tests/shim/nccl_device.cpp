// Finds the current device for the emulated NCCL, which sees none of the emulated runtime's calls.
#include "nccl/emulated_nccl.h"

#include <cuda_runtime.h>

// A new stream belongs to the current device, and is accepted only while that device is current.
int shim::current_ordinal()
{
    cudaStream_t stream = nullptr;
    if (cudaStreamCreate(&stream) != cudaSuccess)
        return -1;
    int device = 0;
    while (cudaSetDevice(device) == cudaSuccess && call(stream) != cudaSuccess)
        device++;
    cudaStreamDestroy(stream);
    return cudaSetDevice(device) == cudaSuccess ? device : -1;
}
