/* Ring all-gather by scalar stores and loads: every rank ends with all ranks' shards, in rank order.
 *
 * Shards go round one cache line at a time, through a mailbox of one line. It is used again and again,
 * so the receiver has to drop its cached copy, and to say when the sender may go on. */
#include <argtape.h>

enum { LINE = 16, FULL = 0, EMPTIED = 1 };

ARGTAPE_KERNEL(args) {
    const argtape_tensor *shard = argtape_tensor_arg(args, 0), *mailbox = argtape_tensor_arg(args, 2),
                         *signals = argtape_tensor_arg(args, 3);
    float *all = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    const int32_t rank = argtape_rank(), ranks = argtape_rank_count(), size = (int32_t)argtape_numel(shard);
    const argtape_tensor next_mailbox = argtape_peer(mailbox, (rank + 1) % ranks);
    const argtape_tensor next_signals = argtape_peer(signals, (rank + 1) % ranks);
    const argtape_tensor previous_signals = argtape_peer(signals, (rank + ranks - 1) % ranks);
    const uint32_t shapes[] = {LINE}, offsets[] = {0};
    int32_t lines = 0;

    memcpy(all + rank * size, argtape_data(shard), (size_t)size * sizeof(float));
    for (int32_t step = 0; step < ranks - 1; step++) {
        const float *sent = all + (rank + ranks - step) % ranks * size;
        float *kept = all + (rank + ranks - step - 1) % ranks * size;

        for (int32_t at = 0; at < size; at += LINE, lines++) {
            argtape_wait(signals, EMPTIED, lines, ARGTAPE_GE);
            for (int32_t i = 0; i < LINE; i++)
                argtape_store_f32(&next_mailbox, (uint64_t)i, sent[at + i]);
            argtape_cacheinvalid(&next_mailbox, shapes, offsets);
            argtape_fence();
            argtape_notify(&next_signals, FULL, 1, ARGTAPE_ADD);

            argtape_wait(signals, FULL, lines + 1, ARGTAPE_GE);
            argtape_cacheinvalid_all();
            for (int32_t i = 0; i < LINE; i++)
                kept[at + i] = argtape_load_f32(mailbox, (uint64_t)i);
            /* This signal publishes no data, so it needs no fence. */
            argtape_notify(&previous_signals, EMPTIED, 1, ARGTAPE_ADD);
        }
    }
}
