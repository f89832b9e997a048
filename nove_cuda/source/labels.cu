// The sum of `size` losses or, given their `labels`, their mean over those that count.
// `partials` has room for the Totals of each block.

struct Totals {
  float sum, count;
};

// True in one thread of the grid, which gets the totals. `values` may be null.
__device__ bool tally(Totals& totals, const T* values, const Index* labels, Index size,
                      Totals* partials, unsigned* ticket) {
  float sum = 0, count = 0;
  GRID_LOOP(i, size) sum += values ? (float)values[i] : 0, count += labels && labels[i] >= 0;
  totals = {across_block(sum, Sum()), across_block(count, Sum())};
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) partials[blockIdx.x] = totals;
    if (!is_last_block(ticket, gridDim.x)) return false;
    sum = count = 0;
    BLOCK_LOOP(i, gridDim.x) sum += partials[i].sum, count += partials[i].count;
    totals = {across_block(sum, Sum()), across_block(count, Sum())};
  }
  return threadIdx.x == 0;
}

KERNEL total_loss(T* out, const T* losses, const Index* labels, Index size, Totals* partials,
                  unsigned* ticket) {
  Totals totals;
  if (tally(totals, losses, labels, size, partials, ticket))
    *out = labels ? totals.sum / totals.count : totals.sum;
}

// The one gradient that all the losses have.
KERNEL total_loss_backward(float* out, const T* grad, const Index* labels, Index size,
                           Totals* partials, unsigned* ticket) {
  Totals totals;
  if (tally(totals, nullptr, labels, size, partials, ticket)) *out = *grad / fmaxf(totals.count, 1);
}
