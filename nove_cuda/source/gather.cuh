// The geometry walks the result, the ids and x, which it does not follow along the indexed axis.
// Elements are copied as integers of their size, E. With LANES above 1, a vector has one id.

struct Plan {
  Index length, stride;  // of x along the indexed axis
  Geometry<RANK, 3> geometry;
};

KERNEL gather(E* out, const Index* ids, const E* x, Index* record, Index tag, Index low,
              Index limit, Plan plan) {
  typedef Packed<E, LANES> Vector;
  GRID_LOOP(place, plan.geometry.count) {
    Index at[3];
    plan.geometry.locate(at, (COUNTER)place);
    Index id = ids[at[1]];
    if (record) in_range(id, record, tag, low, limit);
    if (id < 0) id += plan.length;
    Vector found = {};
    if (id >= 0 && id < plan.length) found = *(const Vector*)(x + at[2] + id * plan.stride);
    *(Vector*)(out + at[0]) = found;
  }
}
