// The emulated NCCL's non-blocking bootstrap and message exchange.
#include "emulated_nccl.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>

using shim::refuse;

namespace
{

constexpr int FIRST_TAG = 1000; // above the program's own tags
constexpr int LAST_TAG = 32767; // the lowest upper bound that MPI guarantees

struct Address {
    int root, tag;
};

int own_mpi_rank()
{
    const char *text = getenv("OMPI_COMM_WORLD_RANK");
    return text ? static_cast<int>(strtol(text, nullptr, 10)) : 0;
}

} // namespace

as_nccl_id as_nccl_comm::make_id()
{
    static int made;
    const int root = own_mpi_rank();
    const Address address = {root, FIRST_TAG + (made++ * 64 + root) % (LAST_TAG - FIRST_TAG)};
    as_nccl_id id = {};
    memcpy(id.bytes, &address, sizeof address);
    return id;
}

as_nccl_comm::as_nccl_comm(int nranks, const as_nccl_id &id, int own_rank)
    : ranks(nranks), rank(own_rank), device(shim::current_ordinal())
{
    Address address;
    memcpy(&address, id.bytes, sizeof address);
    tag = address.tag;
    transport = static_cast<const as_transport *>(dlsym(RTLD_DEFAULT, "as_transport"));
    if (device < 0)
        refuse(AS_NCCL_CUDA_ERROR, "injected failure");
    if (tag < FIRST_TAG || rank < 0 || rank >= ranks)
        refuse(AS_NCCL_INVALID_ARGUMENT, "a bad id, or no rank %d of %d", rank, ranks);
    if (ranks > 1 && !transport)
        refuse(AS_NCCL_SYSTEM_ERROR, "the emulated NCCL needs the MPI plug-in for several ranks");
    peers.reserve(ranks); // MPI holds pointers into it
    peers.push_back({rank, own_mpi_rank(), device});
    queue_bootstrap(address.root);
}

void as_nccl_comm::post(int mpi_rank, bool is_incoming, void *data, size_t bytes)
{
    as_error err;
    if (bytes > INT_MAX)
        refuse(AS_NCCL_SYSTEM_ERROR, "%zu bytes are more than the emulated NCCL carries", bytes);
    const as_transfer_kind kind = is_incoming ? AS_TRANSFER_RECEIVE : AS_TRANSFER_SEND;
    transfers.push_back({data, static_cast<int>(bytes), mpi_rank, kind});
    if (!transport->post(&transfers.back(), tag, &err))
        refuse(AS_NCCL_SYSTEM_ERROR, "%s", err.message);
}

// Every rank sends its address to the rank that created the id, which replies with the full list.
void as_nccl_comm::queue_bootstrap(int root)
{
    const size_t count = ranks;
    if (root == own_mpi_rank()) {
        steps.emplace_back([this, count] {
            if (peers.size() == count)
                return true;
            if (const int sender = transport->peek(tag); sender >= 0)
                post(sender, true, &peers.emplace_back(), sizeof(Peer));
            return false;
        });
        steps.emplace_back([this, count] {
            for (size_t i = 1; i < count; i++)
                post(peers[i].mpi_rank, false, peers.data(), count * sizeof(Peer));
            return true;
        });
    } else {
        post(root, false, peers.data(), sizeof(Peer));
        steps.emplace_back([this, root, count] {
            peers.resize(count);
            post(root, true, peers.data(), count * sizeof(Peer));
            return true;
        });
    }
    steps.emplace_back([this] {
        std::sort(peers.begin(), peers.end(), [](Peer a, Peer b) { return a.rank < b.rank; });
        for (int r = 0; r < ranks; r++) {
            if (peers[r].rank != r)
                refuse(AS_NCCL_INVALID_USAGE, "no rank or several call themselves %d", r);
            if (r != rank && peers[r].device == device)
                refuse(AS_NCCL_INVALID_USAGE,
                       "Duplicate GPU detected : rank %d and rank %d both on CUDA device %d", rank,
                       r, device);
        }
        return true;
    });
}

void as_nccl_comm::queue_exchange()
{
    steps.emplace_back([this] {
        sizes_out.assign(ranks, 0);
        sizes_in.assign(ranks, 0);
        for (int r = 0; r < ranks; r++) {
            if (r == rank)
                continue;
            sizes_out[r] = outbox[r].size();
            post(peers[r].mpi_rank, true, &sizes_in[r], sizeof(size_t));
            post(peers[r].mpi_rank, false, &sizes_out[r], sizeof(size_t));
        }
        return true;
    });
    steps.emplace_back([this] {
        inbox.assign(ranks, {});
        inbox[rank] = outbox[rank];
        for (int r = 0; r < ranks; r++) {
            if (r == rank)
                continue;
            inbox[r].resize(sizes_in[r]);
            post(peers[r].mpi_rank, true, inbox[r].data(), sizes_in[r]);
            post(peers[r].mpi_rank, false, outbox[r].data(), sizes_out[r]);
        }
        return true;
    });
}

as_nccl_result as_nccl_comm::advance()
{
    for (;; steps.pop_front()) {
        for (bool done; !transfers.empty(); transfers.pop_front()) {
            as_error err;
            if (!transport->test(&transfers.front(), &done, &err))
                refuse(AS_NCCL_SYSTEM_ERROR, "%s", err.message);
            if (!done)
                return AS_NCCL_IN_PROGRESS;
        }
        if (steps.empty())
            return AS_NCCL_SUCCESS;
        if (!steps.front()())
            return AS_NCCL_IN_PROGRESS;
    }
}
