package trucetest

import "testing"

func TestFirstRoundDealsEveryMishapToEveryWrite(t *testing.T) {
	for nth := 1; nth <= 5; nth++ {
		dealt := map[int]int{}
		for seed := range uint64(roundSize) {
			dealt[(&schedule{seed: seed + 1}).draw("fault", "create/secrets", nth)]++
		}
		for mishap := range mishaps {
			if dealt[mishap] != 1 {
				t.Errorf("write %d meets mishap %d under %d seeds, want 1", nth, mishap, dealt[mishap])
			}
		}
	}
}
