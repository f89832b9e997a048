// One time step of a recurrent layer, after the GEMM of the hidden state or of its gradient. A
// thread takes one of the `count` units of (batch, size), and a step is too small for vectors to
// help. nove/kernels/recurrent.py has the order of the gates.

__device__ float logistic(float x) { return 1 / (1 + expf(-x)); }

// Where unit i has its first gate, in rows of this many gates. The others follow at `size`.
__device__ Index first_gate(Index i, Index size, int gates) {
  return i + (unsigned)i / (unsigned)size * size * (gates - 1);
}

// `gates` holds the GEMM's result, and then the activations. The cell before is `first_cell` at the
// first step, and otherwise lies just before `cell`.
KERNEL lstm(Index count, Index size, T* hidden, float* cell, float* gates, const T* projected,
            const T* first_cell) {
  GRID_LOOP(i, count) {
    Index at = first_gate(i, size, 4);
    float gate[4];
#pragma unroll
    for (int k = 0; k < 4; k++) gate[k] = gates[at + k * size] + projected[at + k * size];
#pragma unroll
    for (int k = 0; k < 4; k++)
      gates[at + k * size] = gate[k] = k == 2 ? tanhf(gate[k]) : logistic(gate[k]);
    float earlier = first_cell ? (float)first_cell[i] : cell[i - count];
    float state = gate[1] * earlier + gate[0] * gate[2];
    cell[i] = state;
    hidden[i] = gate[3] * tanhf(state);
  }
}

// `hidden_grad` and `cell_grad` come from the step after. At the last, `last_cell_grad` does.
KERNEL lstm_backward(Index count, Index size, T* gate_grads, const float* hidden_grad,
                     float* cell_grad, const T* grad, const float* gates, const float* cell,
                     const T* first_cell, const T* last_cell_grad) {
  GRID_LOOP(i, count) {
    Index at = first_gate(i, size, 4);
    float input = gates[at], forget = gates[at + size];
    float candidate = gates[at + 2 * size], output = gates[at + 3 * size];
    float squashed = tanhf(cell[i]), earlier = first_cell ? (float)first_cell[i] : cell[i - count];
    float for_hidden = grad[i] + (last_cell_grad ? 0 : hidden_grad[i]);
    float for_cell = last_cell_grad ? (float)last_cell_grad[i] : cell_grad[i];
    for_cell += for_hidden * (output * (1 - squashed * squashed));
    gate_grads[at] = input * (1 - input) * candidate * for_cell;
    gate_grads[at + size] = forget * (1 - forget) * earlier * for_cell;
    gate_grads[at + 2 * size] = (1 - candidate * candidate) * input * for_cell;
    gate_grads[at + 3 * size] = output * (1 - output) * squashed * for_hidden;
    cell_grad[i] = for_cell * forget;
  }
}

// The first three of `gates` hold the GEMM's result. `bias` may be null.
KERNEL gru(Index count, Index size, T* hidden, float* gates, const T* projected, const T* earlier,
           const T* bias) {
  GRID_LOOP(i, count) {
    Index at = first_gate(i, size, 4), from = first_gate(i, size, 3);
    Index unit = (unsigned)i % (unsigned)size;
    float own[3];
#pragma unroll
    for (int k = 0; k < 3; k++)
      own[k] = gates[at + k * size] + (bias ? (float)bias[unit + k * size] : 0);
    float reset = logistic(projected[from] + own[0]);
    float update = logistic(projected[from + size] + own[1]);
    float fresh = tanhf(projected[from + 2 * size] + reset * own[2]);
    hidden[i] = fresh + update * (earlier[i] - fresh);
    gates[at] = reset, gates[at + size] = update;
    gates[at + 2 * size] = own[2], gates[at + 3 * size] = fresh;
  }
}

// It leaves in `hidden_grad` the share that skips the gates, for the GEMM to add to.
KERNEL gru_backward(Index count, Index size, T* input_grads, T* own_grads, float* hidden_grad,
                    const T* grad, const float* gates, const T* earlier, Index is_last) {
  GRID_LOOP(i, count) {
    Index at = first_gate(i, size, 4), to = first_gate(i, size, 3);
    float reset = gates[at], update = gates[at + size];
    float scaled = gates[at + 2 * size], fresh = gates[at + 3 * size];
    float total = grad[i] + (is_last ? 0 : hidden_grad[i]), mixed = total * (1 - update);
    float fresh_grad = mixed * (1 - fresh * fresh), scaled_grad = fresh_grad * reset;
    float reset_grad = scaled_grad * scaled * (1 - reset);
    float update_grad = mixed * update * (earlier[i] - fresh);
    input_grads[to] = reset_grad, input_grads[to + size] = update_grad;
    own_grads[to] = reset_grad, own_grads[to + size] = update_grad;
    input_grads[to + 2 * size] = fresh_grad, own_grads[to + 2 * size] = scaled_grad;
    hidden_grad[i] = total * update;
  }
}

KERNEL rnn(Index count, T* hidden, const float* own, const T* projected, Index rectified) {
  GRID_LOOP(i, count) {
    float sum = projected[i] + own[i];
    hidden[i] = rectified ? Max()(sum, 0) : tanhf(sum);
  }
}

// `hidden_grad` comes from the step after, and is null at the last.
KERNEL rnn_backward(Index count, T* sum_grad, const float* hidden_grad, const T* grad,
                    const T* hidden, Index rectified) {
  GRID_LOOP(i, count) {
    float total = grad[i] + (hidden_grad ? hidden_grad[i] : 0), y = hidden[i];
    sum_grad[i] = rectified ? (y <= 0 ? 0 : total) : total * (1 - y * y);
  }
}
