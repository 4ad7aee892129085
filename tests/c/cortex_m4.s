@ The least that starts a C program on a Cortex-M4: a stack, and the floating-point unit switched on.
  .syntax unified
  .section .vectors, "a"
  .word 0x20010000
  .word reset

  .text
  .thumb_func
reset:
  ldr r0, =0xe000ed88 @ the register for access to coprocessors
  mov r1, #0xf00000
  str r1, [r0]
  dsb
  isb
  b _start
