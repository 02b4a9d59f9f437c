package views

import (
	"strconv"
	"testing"
	"testing/synctest"
)

func TestANewLeaderReadsOneObjectAheadOfALargeCatchUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, setup{})
		for i := range 2*pageSize + 1 {
			r.commit(strconv.Itoa(i), "old")
		}
		synctest.Wait()
		r.change(func() { r.held = true })
		r.commit("0", "new")
		r.commit("1", "")
		r.commit("2", "new")

		r.view.registry.Elected()
		r.view.listing <- struct{}{} // No catch-up can run.
		r.wantRead("0", "new")
		r.wantRead("1", "")
		<-r.view.listing
		synctest.Wait()

		lists := r.lists.Load()
		r.wantRead("2", "new")
		r.wantRead("3", "old")
		if r.lists.Load() != lists {
			t.Error("a read after the catch-up sent a request")
		}
	})
}
