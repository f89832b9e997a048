// A mock H100 in main memory: the few driver, runtime and cuBLAS entry points that CuPy calls.
#define _GNU_SOURCE
#include <complex.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "card.h"

typedef uint64_t u64;
typedef int64_t s64;
typedef uint32_t u32;

// Switches and counters that card.py reads and sets. With `dry`, kernels are skipped.
int dry, tracing, traced, watching, nseen, gpus = 1;
u64 syncs, in_use, pinned_bytes;
char trace[1 << 23];  // a line for each launch: its name and its size
u64 seen[1 << 20];    // for each kernel: 0, its name, and the global addresses of its first warp

void note_launch(const char* name, u64 size) {
  if (tracing && traced + strlen(name) + 32 < sizeof trace)
    traced += sprintf(trace + traced, "%s %lu\n", name, size);
}
static void see(u64 value) {
  if (watching && nseen < sizeof seen / sizeof *seen) seen[nseen++] = value;
}

// Device memory is one arena, so that a kernel's use of a host pointer can be caught.
static const u64 capacity = 81559ull << 20;
static int fault;
static char *arena, *top;
static const u64 SPAN = 1ull << 40;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
__attribute__((constructor)) static void start(void) {
  top = arena = mmap(0, SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  void* shared =
      mmap((void*)0x70000000, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
           0);  // SHARED in ptx.py
  if (arena == MAP_FAILED || shared == MAP_FAILED) {
    perror("The mock GPU cannot map its memory");
    abort();
  }
}

// As the real driver does, refuse the forked child of a process that has used it.
static int used, child;
static void in_child(void) { child = used; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, in_child); }
#define LIVE \
  if (child) return 3

// ---- The runtime. card.py makes each cudaX in CuPy jump to fake_cudaX.
static __thread int current;
static struct {
  char* p;
  u64 n;
} blocks[1 << 18], pins[1 << 14];
static int nblocks, npins;
int fake_cudaGetDeviceCount(int* n) {
  used = 1;
  LIVE;
  *n = gpus;
  return gpus ? 0 : 100;  // cudaErrorNoDevice
}
int fake_cudaGetDevice(int* d) {
  LIVE;
  *d = current;
  return 0;
}
int fake_cudaSetDevice(int d) {
  LIVE;
  if (d < 0 || d >= gpus) return 101;
  current = d;
  return 0;
}
int fake_cudaDriverGetVersion(int* v) {
  *v = 13000;
  return 0;
}
int fake_cudaGetLastError(void) { return 0; }
int fake_cudaDeviceGetAttribute(int* v, int a, int d) {
  *v = attribute(a);
  return 0;
}
int fake_cudaGetDeviceProperties(char* p, int d) {
  memset(p, 0, 1000);
  strcpy(p, "Mock H100");
  *(u64*)(p + 288) = capacity;
  *(int*)(p + 308) = 32;
  *(int*)(p + 360) = 9;
  return 0;
}
int fake_cudaMemGetInfo(u64* f, u64* t) {
  LIVE;
  *f = capacity - in_use;
  *t = capacity;
  return 0;
}
int fake_cudaMalloc(void** p, u64 n) {
  LIVE;
  if (in_use + n > capacity) return 2;
  pthread_mutex_lock(&lock);
  u64 whole = (n + 4095) & ~4095ull;
  *p = top;
  mprotect(top, whole, 3);
  top += whole + 4096;
  if (!dry && n < 1 << 26) memset(*p, 0xFF, n);  // NaN, to show reads of what was never written
  blocks[nblocks].p = *p, blocks[nblocks++].n = n;
  in_use += n;
  pthread_mutex_unlock(&lock);
  return 0;
}
int fake_cudaFree(char* p) {
  LIVE;
  pthread_mutex_lock(&lock);
  for (int i = nblocks; i--;)
    if (blocks[i].p == p) {
      in_use -= blocks[i].n;
      madvise(p, blocks[i].n, MADV_DONTNEED);
      blocks[i] = blocks[--nblocks];
      break;
    }
  pthread_mutex_unlock(&lock);
  return 0;
}
int fake_cudaHostAlloc(void** p, u64 n, u32 f) {
  LIVE;
  *p = mmap(0, n, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  pins[npins].p = *p, pins[npins++].n = n;
  pinned_bytes += n;
  return 0;
}
int fake_cudaFreeHost(char* p) {
  LIVE;
  for (int i = npins; i--;)
    if (pins[i].p == p) {
      munmap(p, pins[i].n);
      pinned_bytes -= pins[i].n;
      pins[i] = pins[--npins];
      break;
    }
  return 0;
}
int fake_cudaPointerGetAttributes(int* a, char* p) {
  LIVE;
  memset(a, 0, 24);
  if (p >= arena && p < top) a[0] = 2;
  for (int i = 0; i < npins; i++)
    if (p >= pins[i].p && p < pins[i].p + pins[i].n) a[0] = 1;
  return 0;
}
int fake_cudaMemcpyAsync(void* d, void* s, u64 n, int kind) {
  LIVE;
  note_launch(kind == 1 ? "upload" : kind == 2 ? "download" : "memcpy", n);
  if (!dry)
    memmove(d, s, n);
  else if (kind == 2)
    memset(d, 0, n);
  return 0;
}
int fake_cudaMemcpy(void* d, void* s, u64 n, int kind) {
  syncs++;
  return fake_cudaMemcpyAsync(d, s, n, kind);
}
int fake_cudaMemsetAsync(void* d, int v, u64 n) {
  LIVE;
  note_launch("memset", n);
  if (!dry) memset(d, v, n);
  return 0;
}
int fake_cudaMemset(void* d, int v, u64 n) { return fake_cudaMemsetAsync(d, v, n); }
int fake_cudaDeviceSynchronize(void) {
  LIVE;
  syncs++;
  return 0;
}
int fake_cudaStreamSynchronize(void) { return fake_cudaDeviceSynchronize(); }
int fake_cudaEventSynchronize(void) { return fake_cudaDeviceSynchronize(); }
static u64 handles = 16;
int fake_cudaEventCreateWithFlags(u64* e) {
  LIVE;
  *e = handles++;
  return 0;
}
int fake_cudaStreamCreateWithFlags(u64* e) {
  *e = handles++;
  return 0;
}
int fake_cudaStreamCreateWithPriority(u64* e) {
  *e = handles++;
  return 0;
}
int fake_cudaStreamIsCapturing(u64 s, int* c) {
  *c = 0;
  return 0;
}
int fake_cudaStreamBeginCapture(void) { return 801; }  // cudaErrorNotSupported
OK(fake_cudaEventRecord)
OK(fake_cudaEventQuery)
OK(fake_cudaEventDestroy)
OK(fake_cudaStreamDestroy)
OK(fake_cudaStreamWaitEvent)
OK(fake_cudaStreamQuery)

// ---- What translated PTX calls. Threads that meet at barriers are fibers, run in turn.
u32 sreg[16];  // tid, ntid, ctaid, nctaid, laneid
typedef struct {
  void* sp;
  int state;
  u32 mask;
  u64 value;
} Fiber;  // 0 runs, 1 at the block's barrier, 2 at a warp's, 3 done
static Fiber fibers[1024];
static int me;
static void* home;
static char* stacks;
void swap_stack(void** from, void* to);
asm(".text\nswap_stack: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp,(%rdi); mov %rsi,%rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
static void pause_as(int state) {
  fibers[me].state = state;
  swap_stack(&fibers[me].sp, home);
}
void x_bar(void) { pause_as(1); }
void x_wsync(u32 mask) {
  fibers[me].mask = mask;
  pause_as(2);
}
u64 x_shfl(int mode, u32 a, u32 b, u32 c, u32 mask) {
  int lane = me & 31, seg = c >> 8 & 31, most = (lane & seg) | (c & 31 & ~seg), least = lane & seg,
      j, ok;
  b &= 31;
  if (mode == 0)
    j = lane - (int)b, ok = j >= most;
  else if (mode == 1)
    j = lane + b, ok = j <= most;
  else if (mode == 2)
    j = lane ^ b, ok = j <= most;
  else
    j = least | (b & ~seg), ok = j <= most;
  fibers[me].value = a;
  x_wsync(mask);
  u32 v = fibers[(me & ~31) + (ok ? j : lane)].value;
  x_wsync(mask);
  return v | (u64)ok << 32;
}
u32 x_ballot(int p, u32 mask) {
  fibers[me].value = p;
  x_wsync(mask);
  u32 v = 0;
  for (int i = 0; i < 32; i++)
    if (mask >> i & 1 && fibers[(me & ~31) + i].state != 3 && fibers[(me & ~31) + i].value)
      v |= 1u << i;
  x_wsync(mask);
  return v;
}
static u64 scratch[8];
void* x_any(u64 a, int n) {
  if (a & (n - 1)) {
    fault = 716;
    return scratch;
  }
  return (void*)a;
}
void* x_global(u64 a, int n) {
  if (watching && a && me < 32 && !(sreg[6] | sreg[7] | sreg[8])) see(a);
  if (a < (u64)arena || a >= (u64)top) {
    fault = 700;
    return scratch;
  }
  return x_any(a, n);
}
void x_trap(void) { fault = 715; }
void x_mode(int m) {
  fesetround(m == 0 ? FE_TONEAREST : m == 1 ? FE_TOWARDZERO : m == 2 ? FE_DOWNWARD : FE_UPWARD);
}
// r_ reads a register's bits as a float, and w_ gives the bits of one. z flushes to zero.
float r_f32(u64 b) {
  u32 w = b;
  float f;
  memcpy(&f, &w, 4);
  return f;
}
float r_f32z(u64 b) { return r_f32(b & 0x7F800000 ? b : b & 0x80000000); }
double r_f64(u64 b) {
  double f;
  memcpy(&f, &b, 8);
  return f;
}
double r_bf16(u64 b) { return r_f32(b << 16); }
double r_f16(u64 b) {
  _Float16 h;
  uint16_t w = b;
  memcpy(&h, &w, 2);
  return h;
}
u64 w_f32(float f) {
  u32 w;
  memcpy(&w, &f, 4);
  return f != f ? 0x7FFFFFFF : w;
}
u64 w_f32z(float f) {
  u64 b = w_f32(f);
  return b & 0x7F800000 ? b : b & 0x80000000;
}
u64 w_f64(double f) {
  u64 w;
  memcpy(&w, &f, 8);
  return w;
}
u64 w_f16(double f) {
  _Float16 h = f;
  uint16_t w;
  memcpy(&w, &h, 2);
  return f != f ? 0x7FFF : w;
}
u64 w_bf16(double f) {
  if (f != f) return 0x7FFF;
  if (f != 0 && !isinf(f)) {
    int e;
    frexp(f, &e);
    if (e < -125) e = -125;
    f = ldexp(nearbyint(ldexp(f, 8 - e)), e - 8);
  }
  return w_f32(f) >> 16;
}
u64 x_toint(double f, int bits, int sign, int wide) {
  if (f != f) return wide || bits == 64 ? 1ull << (bits - 1) : 0;
  long double low = sign ? -ldexpl(1, bits - 1) : 0, high = ldexpl(1, bits - sign) - 1,
              v = f < low    ? low
                  : f > high ? high
                             : f;
  return sign ? (u64)(s64)v : (u64)v;
}
double x_min(double a, double b) {
  return a != a ? b : b != b ? a : a == b ? (signbit(a) ? a : b) : a < b ? a : b;
}
double x_max(double a, double b) {
  return a != a ? b : b != b ? a : a == b ? (signbit(a) ? b : a) : a > b ? a : b;
}
double x_sat(double a) { return a != a || a < 0 ? 0 : a > 1 ? 1 : a; }
u32 x_prmt(u32 a, u32 b, u32 c) {
  u64 s = (u64)b << 32 | a;
  u32 r = 0;
  for (int i = 0; i < 4; i++) {
    int k = c >> 4 * i & 15;
    u32 v = s >> 8 * (k & 7) & 255;
    r |= (k & 8 ? (v & 128 ? 255 : 0) : v) << 8 * i;
  }
  return r;
}
u64 x_bfe(u64 a, u32 pos, u32 len, int bits, int sign) {
  pos &= 255, len &= 255;
  u64 r = 0;
  int last = pos + len - 1 < bits - 1 ? pos + len - 1 : bits - 1, s = sign && len && a >> last & 1;
  for (int i = 0; i < bits; i++)
    r |= (u64)(i < len && pos + i < bits ? a >> (pos + i) & 1 : s) << i;
  return r;
}
u64 x_bfi(u64 a, u64 b, u32 pos, u32 len, int bits) {
  pos &= 255, len &= 255;
  for (int i = 0; i < len && pos + i < bits; i++)
    b = (b & ~(1ull << (pos + i))) | (a >> i & 1) << (pos + i);
  return b;
}
u64 x_brev(u64 a, int bits) {
  u64 r = 0;
  for (int i = 0; i < bits; i++) r |= (a >> i & 1) << (bits - 1 - i);
  return r;
}

// ---- The driver. A module is its PTX, which card.py compiles at a kernel's first launch.
typedef void (*Entry)(void**);
typedef struct {
  char* ptx;
  char* name;
  Entry entry;
  int waits;
} Function;
int (*resolve)(Function*);
static Entry entry;
static void** params;
static void fiber_main(void) {
  entry(params);
  pause_as(3);
}
static void name_thread(int t) {
  me = t;
  sreg[0] = t % sreg[3], sreg[1] = t / sreg[3] % sreg[4], sreg[2] = t / sreg[3] / sreg[4],
  sreg[12] = t & 31;
}
static void run_block(int n, int waits) {
  if (!waits) {
    for (int t = 0; t < n; t++) name_thread(t), entry(params);
    return;
  }
  if (!stacks) stacks = mmap(0, 1024 << 17, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  for (int t = 0; t < 1024; t++) fibers[t].state = t < n ? 0 : 3;
  for (int t = 0; t < n; t++) {
    void** sp = (void**)(stacks + ((u64)(t + 1) << 17) - (t & 63) * 64) - 8;
    sp[6] = fiber_main;
    fibers[t].sp = sp;
  }
  for (;;) {
    int alive = 0, freed = 0, warps = 0;
    for (int t = 0; t < n; t++) {
      if (!fibers[t].state) name_thread(t), swap_stack(&home, fibers[t].sp);
      alive += fibers[t].state != 3;
      warps += fibers[t].state == 2;
    }
    if (!alive) return;
    for (int t = 0; warps && t < n; t++)
      if (fibers[t].state == 2) {
        Fiber* w = fibers + (t & ~31);
        u32 m = fibers[t].mask;
        int all = 1;
        for (int i = 0; i < 32; i++)
          if (m >> i & 1 && w[i].state < 2) all = 0;
        if (all)
          for (int i = 0; i < 32; i++)
            if (m >> i & 1 && w[i].state == 2) w[i].state = 0, freed++;
      }
    if (!freed && warps) {
      fault = 702;
      return;
    }
    if (!freed)
      for (int t = 0; t < n; t++)
        if (fibers[t].state == 1) fibers[t].state = 0;
  }
}
int cuModuleLoadData(char** m, char* image) {
  LIVE;
  *m = strdup(image);
  return 0;
}
int cuModuleGetFunction(Function** f, char* m, char* name) {
  *f = calloc(1, sizeof **f);
  (*f)->ptx = m, (*f)->name = strdup(name);
  return strstr(m, name) ? 0 : 500;
}
int cuLaunchKernel(Function* f, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 shared,
                   void* stream, void** args, void* extra) {
  LIVE;
  if (!gx || gx >> 31 || gy > 65535 || gz > 65535 || !bx || bx * by * bz > 1024) return 1;
  note_launch(f->name, (u64)gx * gy * gz * bx * by * bz);
  if (dry) return 0;
  if (!f->entry && resolve(f)) return 218;
  pthread_mutex_lock(&lock);
  see(0), see((u64)f->name);
  entry = f->entry, params = args, fault = 0;
  u32 sizes[] = {bx, by, bz, 0, 0, 0, gx, gy, gz};
  memcpy(sreg + 3, sizes, 36);
  for (u32 z = 0; z < gz; z++)
    for (u32 y = 0; y < gy; y++)
      for (u32 x = 0; x < gx && !fault; x++)
        sreg[6] = x, sreg[7] = y, sreg[8] = z, run_block(bx * by * bz, f->waits);
  int result = fault;
  pthread_mutex_unlock(&lock);
  return result;
}
int cuGetErrorName(int e, const char** s) {
  *s = e == 700   ? "CUDA_ERROR_ILLEGAL_ADDRESS"
       : e == 716 ? "CUDA_ERROR_MISALIGNED_ADDRESS"
       : e == 1   ? "CUDA_ERROR_INVALID_VALUE"
       : e == 3   ? "CUDA_ERROR_NOT_INITIALIZED"
       : e == 218 ? "MOCK_COULD_NOT_TRANSLATE"
                  : "CUDA_ERROR_OTHER";
  return 0;
}
int cuGetErrorString(int e, const char** s) {
  *s = "on the mock GPU";
  return 0;
}
int cuFuncGetAttribute(int* v, int a) {
  *v = a == 0 ? 1024 : 0;
  return 0;
}
int cuCtxGetCurrent(u64* c) {
  *c = 1;
  return 0;
}
OK(cuModuleUnload)
OK(cuFuncSetAttribute)

// ---- cuBLAS's GEMMs, with the argument checks that its manual describes.
// Types: 0 float32, 1 float64, 2 float16, 4 complex64, 5 complex128, 14 bfloat16.
// Compute types: 68 float32, 70 float64, 77 TF32.
int cublasCreate_v2(u64* h) {
  LIVE;
  *h = handles++;
  return 0;
}
OK(cublasDestroy_v2)
OK(cublasSetStream_v2)
OK(cublasSetMathMode)
static int size_of(int t) { return t == 0 ? 4 : t == 1 ? 8 : 2; }
static double get(char* p, int t, s64 i) {
  return t == 0   ? ((float*)p)[i]
         : t == 1 ? ((double*)p)[i]
         : t == 2 ? r_f16(((uint16_t*)p)[i])
                  : r_bf16(((uint16_t*)p)[i]);
}
static double complex get_complex(char* p, int t, s64 i, int operation) {
  double complex z = t == 4 ? ((float complex*)p)[i] : ((double complex*)p)[i];
  return operation == 2 ? conj(z) : z;
}
static void complex_gemm(int t, int ta, int tb, int m, int n, int k, void* alpha, char* A, int lda,
                         char* B, int ldb, void* beta, char* C, int ldc) {
  double complex a = get_complex(alpha, t, 0, 0), b = get_complex(beta, t, 0, 0);
  for (s64 j = 0; j < n; j++)
    for (s64 i = 0; i < m; i++) {
      double complex sum = 0;
      for (s64 l = 0; l < k; l++)
        sum += get_complex(A, t, ta ? l + i * lda : i + l * lda, ta) *
               get_complex(B, t, tb ? j + l * ldb : l + j * ldb, tb);
      s64 to = i + j * ldc;
      sum = a * sum + (b ? b * get_complex(C, t, to, 0) : 0);
      if (t == 4)
        ((float complex*)C)[to] = sum;
      else
        ((double complex*)C)[to] = sum;
    }
}
int cublasGemmStridedBatchedEx(u64 h, int ta, int tb, int m, int n, int k, void* alpha, char* A,
                               int at, int lda, s64 sa, char* B, int bt, int ldb, s64 sb,
                               void* beta, char* C, int ct, int ldc, s64 sc, int count, int compute,
                               int algo) {
  if (m < 0 || n < 0 || k < 0 || lda < 1 || ldb < 1 || lda < (ta ? k : m) || ldb < (tb ? n : k) ||
      ldc < m)
    return 7;
  if (at == 4 || at == 5) {
    if (bt != at || ct != at || (compute == 70) != (at == 5)) return 15;
    note_launch("gemm_complex", (u64)m * n * count);
    for (s64 s = 0, size = at == 4 ? 8 : 16; s < count && !dry; s++)
      complex_gemm(at, ta, tb, m, n, k, alpha, A + s * sa * size, lda, B + s * sb * size, ldb, beta,
                   C + s * sc * size, ldc);
    return 0;
  }
  if (at != bt || (ct != at && !(ct == 0 && at != 1)) || (compute == 77 && at) ||
      (compute == 70) != (at == 1))
    return 15;
  if ((u64)A % size_of(at) || (u64)B % size_of(bt) || (u64)C % size_of(ct)) return 7;
  double a = get(alpha, at == 1, 0), b = get(beta, at == 1, 0);
  note_launch(compute == 77 ? "gemm_tf32"
              : at == 0     ? "gemm_float32"
              : at == 1     ? "gemm_float64"
                            : "gemm_16bit",
              (u64)m * n * count);
  for (s64 s = 0; s < count && !dry; s++)
    for (s64 j = 0; j < n; j++)
      for (s64 i = 0; i < m; i++) {
        double sum = 0;
        for (s64 l = 0; l < k; l++) {
          double x = get(A, at, s * sa + (ta ? l + i * lda : i + l * lda)),
                 y = get(B, bt, s * sb + (tb ? j + l * ldb : l + j * ldb));
          if (compute == 77) x = r_f32(w_f32(x) & ~8191u), y = r_f32(w_f32(y) & ~8191u);
          sum += x * y;
        }
        s64 to = s * sc + i + j * ldc;
        sum = a * sum + (b ? b * get(C, ct, to) : 0);
        if (ct == 0)
          ((float*)C)[to] = sum;
        else if (ct == 1)
          ((double*)C)[to] = sum;
        else
          ((uint16_t*)C)[to] = ct == 2 ? w_f16(sum) : w_bf16(sum);
      }
  return 0;
}
int cublasGemmEx(u64 h, int ta, int tb, int m, int n, int k, void* alpha, char* A, int at, int lda,
                 char* B, int bt, int ldb, void* beta, char* C, int ct, int ldc, int compute,
                 int algo) {
  return cublasGemmStridedBatchedEx(h, ta, tb, m, n, k, alpha, A, at, lda, 0, B, bt, ldb, 0, beta,
                                    C, ct, ldc, 0, 1, compute, algo);
}
#define BATCHED(name, t)                                                                         \
  int name(u64 h, int ta, int tb, int m, int n, int k, void* alpha, char** A, int lda, char** B, \
           int ldb, void* beta, char** C, int ldc, int count) {                                  \
    if (dry) note_launch(t & 1 ? "gemm_float64" : "gemm_float32", (u64)m * n * count);           \
    for (int s = 0; s < count && !dry; s++) {                                                    \
      int e = cublasGemmEx(h, ta, tb, m, n, k, alpha, A[s], t, lda, B[s], t, ldb, beta, C[s], t, \
                           ldc, t & 1 ? 70 : 68, -1);                                            \
      if (e) return e;                                                                           \
    }                                                                                            \
    return 0;                                                                                    \
  }
BATCHED(cublasSgemmBatched, 0)
BATCHED(cublasDgemmBatched, 1)
BATCHED(cublasCgemmBatched, 4)
BATCHED(cublasZgemmBatched, 5)
int cublasGetMathMode(u64 h, int* m) {
  *m = 0;
  return 0;
}
