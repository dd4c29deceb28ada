/* The vector table of QEMU's mps2-an386. A real board's SDK brings its own. */
#include <unistd.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void _start(void); /* newlib's: sets up the stack and .bss, and calls main. */

static void reset(void) {
  *(volatile unsigned*)0xE000ED88 |= 0xFU << 20; /* Turns the FPU on. */
  __asm__ volatile("dsb; isb");
  _start();
}

static void fault(void) { _exit(99); }

typedef void (*handler)(void);
__attribute__((section(".vectors")))
const handler vectors[] = {(handler)0x20400000, reset, fault, fault};
