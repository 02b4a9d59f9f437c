package main

import (
	"cmp"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/child"
)

// cluster returns where the proxy leads, and what the command is told of it.
func (f *runFlags) cluster() (kubeContext, error) {
	klog.SetLogger(logr.Discard())
	c, err := f.findCluster()
	if err == nil {
		c.config = rest.CopyConfig(c.config)
		c.config.QPS, c.config.WarningHandlerWithContext = -1, rest.NoWarnings{}
		c.context = cmp.Or(c.context, "truce")
	}
	return c, err
}

func (f *runFlags) findCluster() (kubeContext, error) {
	k := f.kube
	if f.serviceAccountDir == "" {
		return k.find()
	}
	cfg, namespace, err := child.ServiceAccount(f.serviceAccountDir)
	if err != nil {
		return kubeContext{}, fmt.Errorf("--service-account-dir: %w", err)
	}
	cfg.Impersonate = rest.ImpersonationConfig{UserName: *k.Impersonate, UID: *k.ImpersonateUID, Groups: *k.ImpersonateGroup}
	return kubeContext{config: cfg, namespace: cmp.Or(*k.Namespace, namespace)}, nil
}
