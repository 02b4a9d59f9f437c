package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"
)

var errNoCluster = errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig or --context")

// kubeFlags are kubectl's flags for reaching a cluster.
type kubeFlags struct {
	*genericclioptions.ConfigFlags
}

func addKubeFlags(flags *pflag.FlagSet) kubeFlags {
	k := kubeFlags{genericclioptions.NewConfigFlags(true)}
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	k.AddFlags(all)
	all.VisitAll(func(f *pflag.Flag) {
		// The rest work too, but would bury the command's own in its help.
		f.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace"}, f.Name)
	})
	flags.AddFlagSet(all)
	return k
}

// connection is a cluster that has not been contacted yet.
type connection struct {
	client    dynamic.Interface
	mapper    meta.RESTMapper
	namespace string
}

// connect prepares clients. timeout is for each request unless the user gave one.
func (k kubeFlags) connect(timeout time.Duration) (connection, error) {
	// client-go would print the server's words to the terminal as they come.
	klog.SetLogger(logr.Discard())
	k.WrapConfigFn = func(cfg *rest.Config) *rest.Config {
		cfg.WarningHandlerWithContext = rest.NoWarnings{}
		cfg.QPS = -1 // A walk through history sends one request at a time, which is limit enough.
		if cfg.Timeout == 0 {
			cfg.Timeout = timeout
		}
		return cfg
	}
	found, err := k.find()
	if err != nil {
		return connection{}, err
	}
	c := connection{namespace: found.namespace}
	if c.client, err = dynamic.NewForConfig(found.config); err != nil {
		return connection{}, err
	}
	c.mapper, err = k.ToRESTMapper()
	return c, err
}

// kubeContext is what the flags and the kubeconfig choose.
type kubeContext struct {
	config             *rest.Config
	context, namespace string
}

func (k kubeFlags) find() (kubeContext, error) {
	loader := k.ToRawKubeConfigLoader()
	raw, err := loader.RawConfig()
	if err != nil {
		return kubeContext{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	cfg, err := k.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) || err == nil && k.isGuess(cfg, raw) {
		return kubeContext{}, errNoCluster
	}
	if err != nil {
		return kubeContext{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	namespace, _, err := loader.Namespace()
	return kubeContext{config: cfg, context: cmp.Or(*k.Context, raw.CurrentContext), namespace: namespace}, err
}

// isGuess reports whether cfg only has the address that kubectl tries for want of any.
func (k kubeFlags) isGuess(cfg *rest.Config, raw clientcmdapi.Config) bool {
	for _, listed := range raw.Clusters {
		if listed.Server == cfg.Host {
			return false
		}
	}
	return *k.APIServer == "" && cfg.Host == clientcmd.ClusterDefaults.Server
}
