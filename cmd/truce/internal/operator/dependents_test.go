package operator

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestAnOwnerMarkNamesNoPath(t *testing.T) {
	c := &Controller{Watch: Watch{Kind: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Site"}}, Namespaced: true}
	for mark, want := range map[string]string{"shop/web": "[shop/web]", "shop/../..": "[]", "shop/..": "[]", "../web": "[]"} {
		obj := &metav1.ObjectMeta{Annotations: map[string]string{OwnerTypeAnnotation: "Site.example.com", OwnerAnnotation: mark}}
		if got := fmt.Sprint(c.Owners(obj)); got != want {
			t.Errorf("the mark %q gave %s, want %s", mark, got, want)
		}
	}
}
