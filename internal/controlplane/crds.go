package controlplane

import (
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// InstallCRDs creates or updates crds, and those in the files and folders at
// paths, on any cluster. It returns once they are served.
func InstallCRDs(cfg *rest.Config, crds []*apiextensionsv1.CustomResourceDefinition, paths ...string) error {
	opts := envtest.CRDInstallOptions{Paths: paths, ErrorIfPathMissing: true, MaxTime: startTimeout}
	for _, crd := range crds {
		// envtest writes the server's answer into what it is given.
		opts.CRDs = append(opts.CRDs, crd.DeepCopy())
	}
	if _, err := envtest.InstallCRDs(cfg, opts); err != nil {
		return fmt.Errorf("install CRDs: %w", err)
	}
	return nil
}
