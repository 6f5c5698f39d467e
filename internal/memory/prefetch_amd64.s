//go:build !purego

#include "textflag.h"

// The assembler has no name for PREFETCHW offset(AX).
#define PREFETCHW_AX(offset) BYTE $0x0f; BYTE $0x0d; BYTE $0x88; LONG $offset

TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVQ slot+8(FP), AX
	PREFETCHW_AX(0)
	PREFETCHW_AX(64)
	PREFETCHW_AX(128)
	MOVQ s+0(FP), AX
	PREFETCHW_AX(0)
	RET
