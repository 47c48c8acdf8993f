// A stand-in for libnccl.so.2 on the emulated GPUs. Its messages go through the MPI plug-in that
// the program has loaded; one rank needs none.
//
// It refuses much that would hang the real one or corrupt memory: sends and receives that do not
// pair up, unequal counts or types, different collectives, buffers that overlap without being in
// place, two ranks on one device, a buffer or stream that is not the current device's, and a call
// while the last is in progress. It is stricter in one way: every rank must take part in every
// group. Work advances only in ncclCommGetAsyncError, which never waits, so stalls are the caller's
// to notice. It shows nothing of streams, transports or speed.
#pragma once

extern "C" {
#include "comm/nccl_api.h"
#include "comm/transport.h"
}

#include <deque>
#include <functional>
#include <string>
#include <vector>

namespace shim
{

// nccl_device.cpp. -1 if the runtime fails.
__attribute__((visibility("default"))) int current_ordinal();

// What a call throws, and the library's entry points turn into a result and a last error.
struct Fault {
    as_nccl_result result;
    char text[256];
};

[[noreturn]] void refuse(as_nccl_result result, const char *format, ...) AS_PRINTF(2);

// One call, as its peers are told of it.
struct Call {
    enum Kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, SEND, RECV } kind;
    as_nccl_type type;
    size_t count;
};

struct Operation {
    Call call;
    const char *from;
    char *to;
    int peer; // of a send or a receive
};

size_t size_of(as_nccl_type type);

} // namespace shim

struct as_nccl_comm {
    // Says whether it is finished. It is tried once all transfers so far are.
    using Step = std::function<bool()>;

    struct Seat {
        int rank, mpi_rank, device;
    };

    // mail.cpp
    as_nccl_comm(int nranks, const as_nccl_id &id, int own_rank);
    static as_nccl_id make_id();
    as_nccl_result advance();
    // Sends each rank its letter from `outbox`, and fills `inbox`.
    void queue_exchange();

    // group.cpp
    void check(const shim::Operation &operation, void *stream) const;
    void queue_group(const std::vector<shim::Operation> &group);

    const int ranks, rank, device;
    as_nccl_result state = AS_NCCL_IN_PROGRESS;
    bool is_finalized = false;
    std::deque<Step> steps;
    std::vector<std::string> outbox, inbox;

  private:
    void post(int mpi_rank, bool is_incoming, void *data, size_t bytes);
    void queue_meeting(int root);

    const as_transport *wire = nullptr;
    int tag = 0;
    std::deque<as_transfer> transfers;
    std::vector<Seat> seats;
    std::vector<size_t> sizes_out, sizes_in;
};
