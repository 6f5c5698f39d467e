//go:build !purego

#include "textflag.h"

TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVD slot+8(FP), R0
	PRFM (R0), PSTL1KEEP
	PRFM 64(R0), PSTL1KEEP
	PRFM 128(R0), PSTL1KEEP
	MOVD s+0(FP), R0
	PRFM (R0), PSTL1KEEP
	RET
