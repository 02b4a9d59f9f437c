package trucetest

import "time"

// Eventually calls check until it returns nil. It fails the test with the last
// error if that takes longer than [Env.Timeout].
func (e *Env) Eventually(check func() error) {
	e.t.Helper()
	deadline := time.Now().Add(e.Timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			e.fatalf("after %v: %v", e.Timeout, err)
		}
		time.Sleep(pause)
	}
}
