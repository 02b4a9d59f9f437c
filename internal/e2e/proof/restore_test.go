package proof

import (
	"fmt"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/testapi"
)

// restore takes etcd back to its backup, from before the epoch's objects were made.
// That loses acknowledged writes, so the epoch's history is not checked. The caches must
// come to agree with the server, and the later histories are checked as ever.
func (r *run) restore(e *epoch) {
	must(r.t, plane.Restore(r.t.Context()))
	e.restored = true
	for _, name := range e.lasting() {
		r.env.Create(e.object(name))
	}
}

func (r *run) agreesWithServer(p *process) error {
	var contents [2]map[string]string
	for i, reader := range []client.Reader{r.env.Client, p.mgr.GetClient()} {
		var list testapi.WidgetList
		if err := reader.List(r.t.Context(), &list, client.InNamespace(r.env.Namespace)); err != nil {
			return err
		}
		contents[i] = map[string]string{}
		for _, w := range list.Items {
			contents[i][w.Name] = fmt.Sprint(*versionOf(&w))
		}
	}
	if diff := cmp.Diff(contents[0], contents[1]); diff != "" {
		return fmt.Errorf("after a restore (-server +%s):\n%s", p.name, diff)
	}
	return nil
}
