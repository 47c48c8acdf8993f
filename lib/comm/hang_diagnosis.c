/* Hang diagnosis, which turns a timeout into one error message that names the cause.
 *
 * A rank that times out sends its status to all the others, and any rank that is also waiting does
 * the same when it sees that message. Each then listens for a second, and the lowest responding
 * rank reports. It announces this, which silences a lower rank that wakes too late. */
#include "comm/job.h"

#include "comm/launch.h"
#include "core/machine.h"

#include <string.h>

#define LISTEN_S 1.0
#define MAX_LISTED 8
#define HINT "; raise --timeout to wait longer"

static const char *const call_names[] = {
    [AS_CALL_OPEN] = "initialization",
    [AS_CALL_ATTACH] = "the devices to connect",
    [AS_CALL_SPLIT] = "a communicator split",
    [AS_CALL_AGREE] = "an error check",
    [AS_CALL_BARRIER] = "a barrier",
    [AS_CALL_SUM] = "a host all-reduce",
    [AS_CALL_HOST_ALL_GATHER] = "a host all-gather",
    [AS_CALL_BROADCAST] = "a broadcast",
    [AS_CALL_ALL_REDUCE] = "an all-reduce",
    [AS_CALL_REDUCE_SCATTER] = "a reduce-scatter",
    [AS_CALL_ALL_GATHER] = "an all-gather",
    [AS_CALL_ALL_TO_ALL] = "an all-to-all",
    [AS_CALL_CLOSE] = "shutdown",
    [AS_CALL_DEVICE] = "its own device",
};

/* These sends are never waited for: they are small enough to go eagerly, and some peers are
 * hung. */
static void send_to_all(struct as_job *job, int tag, void *data, int bytes)
{
    struct as_error ignored;
    for (int r = 0; r < job->ranks; r++) {
        if (r != job->rank)
            job->transport->post(
                &(struct as_transfer){
                    .kind = AS_TRANSFER_SEND, .data = data, .bytes = bytes, .peer = r},
                tag, &ignored);
    }
}

static void receive_statuses(struct as_job *job)
{
    /* Static because MPI may still write to it later, if the sender stalls halfway. */
    static struct as_rank_status incoming;
    struct as_transfer transfer = {.peer = -1};
    struct as_error ignored;
    for (const double end = as_now() + LISTEN_S; as_now() < end;) {
        bool done = false;
        if (transfer.peer < 0) {
            const int sender = job->transport->peek(AS_TAG_STATUS);
            transfer = (struct as_transfer){.data = &incoming,
                                            .bytes = sizeof incoming,
                                            .peer = sender,
                                            .kind = AS_TRANSFER_RECEIVE};
            if (sender >= 0 && !job->transport->post(&transfer, AS_TAG_STATUS, &ignored))
                return;
        }
        if (transfer.peer >= 0 && !job->transport->test(&transfer, &done, &ignored))
            return;
        if (done) {
            job->statuses[transfer.peer] = incoming;
            transfer.peer = -1;
        } else {
            as_sleep(1e-3);
        }
    }
}

static bool is_lowest_responder(const struct as_job *job)
{
    for (int r = 0; r < job->rank; r++) {
        if (job->statuses[r].has_responded)
            return false;
    }
    return job->transport->peek(AS_TAG_REPORTED) < 0;
}

static void append_rank(struct as_strbuf *text, const struct as_job *job, int rank)
{
    as_strbuf_printf(text, "rank %d", rank);
    if (*job->resources[rank].host) /* unknown if it stalled during startup */
        as_strbuf_printf(text, " on %s", job->resources[rank].host);
}

/* Lists the ranks that did not respond, and returns how many there are. */
static int append_unresponsive(struct as_strbuf *text, const struct as_job *job)
{
    int missing = 0, listed = 0;
    for (int r = 0; r < job->ranks; r++)
        missing += !job->statuses[r].has_responded;
    for (int r = 0; r < job->ranks && listed < MAX_LISTED; r++) {
        if (job->statuses[r].has_responded)
            continue;
        as_strbuf_puts(text, ++listed == 1 ? "" : listed == missing ? " and " : ", ");
        append_rank(text, job, r);
    }
    if (missing > listed)
        as_strbuf_printf(text, " and %d more", missing - listed);
    if (missing > 0)
        as_strbuf_printf(text, " %s not respond", missing == 1 ? "does" : "do");
    return missing;
}

/* When every rank responds, suspect one that waits for its own device, or else the last to
 * arrive. */
static int find_suspect(const struct as_job *job)
{
    int suspect = 0;
    for (int r = 0; r < job->ranks; r++) {
        if (job->statuses[r].call == AS_CALL_DEVICE)
            return r;
        if (job->statuses[r].waited_s < job->statuses[suspect].waited_s)
            suspect = r;
    }
    return suspect;
}

static void describe_cause(const struct as_job *job, struct as_error *err)
{
    const struct as_rank_status *statuses = job->statuses;
    int failed = -1, longest = job->rank;
    for (int r = job->ranks - 1; r >= 0; r--) {
        failed = statuses[r].has_failed ? r : failed;
        longest = statuses[r].waited_s > statuses[longest].waited_s ? r : longest;
    }
    struct as_strbuf text = {0};
    const int missing = append_unresponsive(&text, job);
    if (failed >= 0) {
        const struct as_error *cause = &statuses[failed].failure;
        as_error_set(err, cause->code, "%s%s%s", cause->message, missing ? "; also, " : "",
                     as_strbuf_cstr(&text));
        as_job_prefix_rank(job, failed, err);
    } else if (missing) {
        as_error_set(err, AS_DEVICE, "%s, after waiting %g s for %s" HINT, as_strbuf_cstr(&text),
                     job->timeout_s, call_names[statuses[longest].call]);
    } else {
        const int suspect = find_suspect(job);
        append_rank(&text, job, suspect);
        as_strbuf_printf(&text, " waits for %s", call_names[statuses[suspect].call]);
        if (suspect != longest)
            as_strbuf_printf(&text, ", and rank %d has waited longest, for %s", longest,
                             call_names[statuses[longest].call]);
        as_error_set(err, AS_DEVICE, "every rank responds, but none progressed for %g s: %s" HINT,
                     job->timeout_s, as_strbuf_cstr(&text));
    }
    as_strbuf_free(&text);
}

bool as_job_diagnose(struct as_job *job, double waited_s, bool has_failed, struct as_error *err)
{
    struct as_rank_status *own = &job->statuses[job->rank];
    *own = (struct as_rank_status){.has_responded = true,
                                   .has_failed = has_failed || job->pending_failure,
                                   .call = job->call,
                                   .waited_s = waited_s};
    if (own->has_failed)
        own->failure = job->pending_failure ? *job->pending_failure : *err;

    job->is_broken = job->is_reporter = true;
    if (job->transport) {
        send_to_all(job, AS_TAG_STATUS, own, sizeof *own);
        receive_statuses(job);
        job->is_reporter = is_lowest_responder(job);
        if (job->is_reporter)
            send_to_all(job, AS_TAG_REPORTED, NULL, 0);
    }
    describe_cause(job, err);
    job->failure = *err;
    if (job->transport && job->is_reporter)
        as_launch_start_watchdog(err);
    return false;
}

void as_job_prefix_rank(const struct as_job *job, int rank, struct as_error *err)
{
    const char *host = job->resources[rank].host;
    bool has_other_hosts = false;
    for (int r = 0; r < job->ranks; r++)
        has_other_hosts |= strcmp(job->resources[r].host, host) != 0;
    if (has_other_hosts)
        as_error_prefix(err, "rank %d on %s", rank, host);
    else if (job->ranks > 1)
        as_error_prefix(err, "rank %d", rank);
}
