package check

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	namePart = regexp.MustCompile(`[^-.:]+`)
	// clockPart is in a name that holds a date, which runs close in time share.
	clockPart = regexp.MustCompile(`\d{8}`)
	wildcards = regexp.MustCompile(`\*([-.:]\*)+`)

	uuid = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	// standInAddress matches the ranges that the control plane gives Services and Pods.
	standInAddress = regexp.MustCompile(`\b127\.(96|128)\.\d+\.\d+`)
	// moment matches RFC 3339, its variants in Go and Python, RFC 1123, and Unix time from seconds to nanoseconds.
	moment = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d[-:.]\d\d([-:.]\d\d)?([.,]\d+)?( ?(Z|[-+]\d\d:?\d\d))?( m=[-+][\d.]+)?|` +
		`\d\d? \w{3} \d{4} \d\d:\d\d:\d\d|\b(1[7-9]|2[01])\d{8}(\d{3}){0,3}(\.\d+)?\b`)
)

// A vocabulary has the parts of names, between dashes and dots, that every reference run
// used. Any other part is taken to be random. A nil vocabulary takes none to be.
type vocabulary sets.Set[string]

func vocabularyOf(runs []*outcome) vocabulary {
	var common sets.Set[string]
	for _, run := range runs {
		used := sets.Set[string]{}
		for _, s := range run.snapshots {
			for k := range s.live {
				used.Insert(namePart.FindAllString(k.name, -1)...)
			}
			for _, c := range s.history {
				used.Insert(namePart.FindAllString(c.name+"."+c.object().GetGenerateName(), -1)...)
			}
		}
		if common != nil {
			used = used.Intersection(common)
		}
		common = used
	}
	return vocabulary(common)
}

// mask returns a name with * for its random parts.
func (v vocabulary) mask(name, generateName string) string {
	// A StatefulSet's Pods also have a generateName, but not the server's five characters after it.
	if generateName != "" && (name == "" || len(name) == min(len(generateName), 58)+5) {
		return wildcards.ReplaceAllString(strings.TrimSuffix(v.mask(generateName, ""), "*")+"*", "*")
	}
	return wildcards.ReplaceAllString(namePart.ReplaceAllStringFunc(name, func(part string) string {
		if _, known := v[part]; clockPart.MatchString(part) || v != nil && !known {
			return "*"
		}
		return part
	}), "*")
}

// An id names an object in a way that holds between runs. Objects with generated names share one.
type id struct{ kind, name string }

func (i id) String() string { return i.kind + " " + i.name }

func (v vocabulary) idOf(obj *unstructured.Unstructured) id {
	return id{obj.GetKind(), qualify(v.mask(obj.GetNamespace(), ""), v.mask(obj.GetName(), obj.GetGenerateName()))}
}

// qualify leaves out the namespace that most objects are in.
func qualify(ns, name string) string {
	if ns == "" || ns == namespace {
		return name
	}
	return ns + "/" + name
}

// textMask returns a function that replaces the times in a text, and the UIDs, addresses and random
// names of a run's objects. It keeps which object each belongs to, and whether that still exists.
func (v vocabulary) textMask(s snapshot) func(string) string {
	owners, names := map[string]string{}, map[string]string{}
	learn := func(obj *unstructured.Unstructured, gone string) {
		owner := v.idOf(obj).String() + gone
		owners[string(obj.GetUID())] = owner
		for _, path := range [][]string{{"spec", "clusterIP"}, {"status", "podIP"}} {
			if address, _, _ := unstructured.NestedString(obj.Object, path...); address != "" && obj.GetAPIVersion() == "v1" {
				owners[address] = owner
			}
		}
		// A shorter name would be found in other words.
		if masked := v.mask(obj.GetName(), obj.GetGenerateName()); masked != obj.GetName() && len(obj.GetName()) >= 5 {
			names[obj.GetName()] = masked + gone
		}
	}
	for _, c := range s.history {
		learn(c.object(), " (deleted)")
	}
	for _, obj := range s.live {
		learn(obj, "")
	}
	var pairs []string
	for _, name := range slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, name, names[name])
	}
	replacer := strings.NewReplacer(pairs...)
	owned := func(what string) func(string) string {
		return func(text string) string {
			if owners[text] == "" {
				return "<" + what + ">"
			}
			return "<" + what + " of " + owners[text] + ">"
		}
	}
	return func(text string) string {
		if text = replacer.Replace(text); strings.ContainsAny(text, "0123456789") {
			text = uuid.ReplaceAllStringFunc(text, owned("UID"))
			text = standInAddress.ReplaceAllStringFunc(text, owned("address"))
			text = moment.ReplaceAllString(text, "<time>")
		}
		return text
	}
}
