/* Ring all-reduce by transfers: every rank ends with the sum of all ranks' x.
 *
 * x has one chunk for each rank. In the first ranks - 1 steps a rank adds the chunk that it gets to its
 * own and passes the sum on; in the next ranks - 1 steps the finished sums go round. Each step has
 * its own row of the inbox, so no rank has to wait before it sends. */
#include <argtape.h>

enum { CHUNK = 64 };

ARGTAPE_KERNEL(args) {
    const argtape_tensor *x = argtape_tensor_arg(args, 0), *inbox = argtape_tensor_arg(args, 2),
                         *arrived = argtape_tensor_arg(args, 3);
    float *sum = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    const int32_t rank = argtape_rank(), ranks = argtape_rank_count();
    const argtape_tensor next_inbox = argtape_peer(inbox, (rank + 1) % ranks);
    const argtape_tensor next_arrived = argtape_peer(arrived, (rank + 1) % ranks);

    memcpy(sum, argtape_data(x), argtape_numel(x) * sizeof(float));
    for (int32_t step = 0; step < 2 * (ranks - 1); step++) {
        const float *sent = sum + (rank + 2 * ranks - step) % ranks * CHUNK;
        float *kept = sum + (rank + 2 * ranks - step - 1) % ranks * CHUNK, got[CHUNK];

        argtape_put(&next_inbox, (uint64_t)step * CHUNK, sent, CHUNK, ARGTAPE_SET);
        argtape_fence();
        argtape_notify(&next_arrived, 0, 1, ARGTAPE_ADD);

        argtape_wait(arrived, 0, step + 1, ARGTAPE_GE);
        argtape_get(inbox, (uint64_t)step * CHUNK, got, CHUNK);
        for (int i = 0; i < CHUNK; i++)
            kept[i] = step < ranks - 1 ? kept[i] + got[i] : got[i];
    }
}
