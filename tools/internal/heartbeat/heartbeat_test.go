package heartbeat

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestBeatsOnlyInSilenceAndBetweenLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		m := Start(&screen, "linking")
		step := m.Watch(&screen)
		for _, text := range []string{"one\n", "two\n", "", "", "three", "", "", "\n"} {
			time.Sleep(19 * time.Second)
			fmt.Fprint(step, text)
		}
		m.Stop()
		time.Sleep(time.Hour)
		if diff := cmp.Diff("one\ntwo\n   1m8s  still linking\nthree\n", screen.String()); diff != "" {
			t.Error(diff)
		}
	})
}
