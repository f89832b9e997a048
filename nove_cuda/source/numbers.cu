// Kernels that make or check numbers, whatever the element type.

constexpr int MOST_WORDS = 256;

struct Words {
  Index at[MOST_WORDS];
};

// The values come among the arguments, so the host needs no pinned memory and keeps nothing.
KERNEL put_words(Index* out, Index count, Words words) {
  BLOCK_LOOP(i, count) out[i] = words.at[i];
}

KERNEL check_indices(const Index* ids, Index count, Index* record, Index tag, Index low,
                     Index limit) {
  GRID_LOOP(i, count) in_range(ids[i], record, tag, low, limit);
}
