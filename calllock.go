package headgate

import "sync"

// A callLock is a mutex that may be held during a call to the store. A goroutine
// that waits for a sync.Mutex stops the clock of testing/synctest, so on virtual
// time that call could never end. One that waits for a sync.Cond does not.
type callLock struct {
	mu    sync.Mutex
	freed *sync.Cond // nil until somebody has to wait
	held  bool
}

func (l *callLock) Lock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.held {
		if l.freed == nil {
			l.freed = sync.NewCond(&l.mu)
		}
		l.freed.Wait()
	}
	l.held = true
}

func (l *callLock) Unlock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held = false; l.freed != nil {
		l.freed.Signal()
	}
}
