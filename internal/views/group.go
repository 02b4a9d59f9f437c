package views

import "slices"

// group is the views of one form or of one resource. It is replaced and never changed, so
// its slices can be used without a lock. The zero value is empty.
type group struct {
	all []*View
	// byNamespace has the views that can hold objects of each namespace that a view names, and under "" those for any other.
	byNamespace map[string][]*View
}

func newGroup(views []*View) group {
	g := group{all: views, byNamespace: map[string][]*View{}}
	for _, v := range views {
		g.byNamespace[v.scope.Namespace()] = nil
	}
	for _, v := range views {
		if namespace := v.scope.Namespace(); namespace != "" {
			g.byNamespace[namespace] = append(g.byNamespace[namespace], v)
			continue
		}
		for namespace := range g.byNamespace {
			g.byNamespace[namespace] = append(g.byNamespace[namespace], v)
		}
	}
	return g
}

func (g group) with(v *View) group { return newGroup(append(slices.Clip(g.all), v)) }

func (g group) without(v *View) group {
	return newGroup(slices.DeleteFunc(slices.Clone(g.all), func(other *View) bool { return other == v }))
}

// in returns the views that can hold objects of namespace, or all of them for "", oldest first.
func (g group) in(namespace string) []*View {
	if namespace == "" {
		return g.all
	}
	if views, named := g.byNamespace[namespace]; named {
		return views
	}
	return g.byNamespace[""]
}
