package main

import (
	"cmp"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/truce-k8s/truce/internal/proxy/child"
)

// runCluster is where the proxy leads, and what the command is told of it.
type runCluster struct {
	config             *rest.Config
	context, namespace string
}

func (f *runFlags) cluster() (runCluster, error) {
	klog.SetLogger(logr.Discard())
	c, err := f.findCluster()
	if err == nil {
		c.config = rest.CopyConfig(c.config)
		c.config.QPS, c.config.WarningHandlerWithContext = -1, rest.NoWarnings{}
		c.context = cmp.Or(c.context, "truce")
	}
	return c, err
}

func (f *runFlags) findCluster() (runCluster, error) {
	k := f.kube
	if f.serviceAccountDir != "" {
		cfg, namespace, err := child.ServiceAccount(f.serviceAccountDir)
		if err != nil {
			return runCluster{}, fmt.Errorf("--service-account-dir: %w", err)
		}
		cfg.Impersonate = rest.ImpersonationConfig{UserName: *k.Impersonate, UID: *k.ImpersonateUID, Groups: *k.ImpersonateGroup}
		return runCluster{config: cfg, namespace: cmp.Or(*k.Namespace, namespace)}, nil
	}
	loader := k.ToRawKubeConfigLoader()
	raw, err := loader.RawConfig()
	if err != nil {
		return runCluster{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	cfg, err := k.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) || err == nil && k.isGuess(cfg, raw) {
		return runCluster{}, errNoCluster
	}
	if err != nil {
		return runCluster{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	namespace, _, err := loader.Namespace()
	return runCluster{config: cfg, context: cmp.Or(*k.Context, raw.CurrentContext), namespace: namespace}, err
}
