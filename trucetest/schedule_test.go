package trucetest

import (
	"testing"

	"github.com/truce-k8s/truce/internal/fault"
)

func TestFirstRoundDealsEveryFaultToEveryWrite(t *testing.T) {
	for nth := 1; nth <= 5; nth++ {
		dealt := map[fault.Kind]int{}
		for seed := range uint64(roundSize) {
			dealt[(&schedule{seed: seed + 1}).draw("fault", fault.Write{Class: "create/secrets", Nth: nth})]++
		}
		for kind := range fault.None {
			if dealt[kind] != 1 {
				t.Errorf("at write %d, %v under %d seeds, want 1", nth, kind, dealt[kind])
			}
		}
	}
}
