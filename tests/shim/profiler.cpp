// Emulates the profiler and NVTX. With AS_SHIM_TRACE=1, each call prints a line on stderr.
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace
{

thread_local std::vector<std::string> open_ranges;

void trace(const char *event, const char *subject)
{
    const char *setting = getenv("AS_SHIM_TRACE");
    if (setting && *setting == '1')
        fprintf(stderr, "shim: %s %s\n", event, subject);
}

} // namespace

cudaError_t cudaProfilerStart()
{
    trace("profiler", "start");
    return cudaSuccess;
}

cudaError_t cudaProfilerStop()
{
    trace("profiler", "stop");
    return cudaSuccess;
}

int nvtxRangePushA(const char *name)
{
    trace("push", name);
    open_ranges.emplace_back(name);
    return static_cast<int>(open_ranges.size()) - 1;
}

int nvtxRangePop()
{
    if (open_ranges.empty()) {
        fputs("shim: a range was ended that was never opened\n", stderr);
        abort();
    }
    trace("pop", open_ranges.back().c_str());
    open_ranges.pop_back();
    return static_cast<int>(open_ranges.size());
}
