package controlplane

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// ContextName names the cluster, user and context of a written kubeconfig.
const ContextName = "truce-sandbox"

// WriteKubeconfig writes an administrator's kubeconfig that only its owner can
// read. It replaces no file but one that [CheckKubeconfigPath] accepts.
// remove deletes the file, unless another control plane has taken it over.
func (cp *ControlPlane) WriteKubeconfig(path string) (remove func(), err error) {
	return WriteKubeconfig(path, cp.admin)
}

// WriteKubeconfig is like [ControlPlane.WriteKubeconfig], for another way to the server.
func WriteKubeconfig(path string, cfg *rest.Config) (remove func(), err error) {
	if err := CheckKubeconfigPath(path); err != nil {
		return nil, err
	}
	data, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{ContextName: {Server: cfg.Host, CertificateAuthorityData: cfg.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{ContextName: {ClientCertificateData: cfg.CertData, ClientKeyData: cfg.KeyData, Token: cfg.BearerToken}},
		Contexts:       map[string]*api.Context{ContextName: {Cluster: ContextName, AuthInfo: ContextName}},
		CurrentContext: ContextName,
	})
	if err != nil {
		return nil, err
	}
	// By rename, so that a script waiting for the file never reads half of it,
	// and an older file's wider mode is not inherited.
	file, err := os.CreateTemp(filepath.Dir(path), ".kubeconfig-")
	if err != nil {
		return nil, fmt.Errorf("write kubeconfig %s: %w", path, err)
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return nil, fmt.Errorf("write kubeconfig %s: %w", path, err)
	}
	return func() {
		if now, err := clientcmd.LoadFromFile(path); err == nil && CheckKubeconfigPath(path) == nil &&
			now.Clusters[ContextName] != nil && now.Clusters[ContextName].Server == cfg.Host {
			_ = os.Remove(path)
		}
	}, nil
}

// CheckKubeconfigPath returns an error unless path is in a folder that exists
// and is free, an empty file, or the kubeconfig of an earlier control plane.
// Anything else may be someone's only copy of real credentials.
func CheckKubeconfigPath(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, os.ErrNotExist) {
		if _, err = os.Stat(filepath.Dir(path)); err == nil {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write kubeconfig %s: %w", path, err)
	}
	if info.Mode().IsRegular() {
		if info.Size() == 0 {
			return nil
		}
		old, err := clientcmd.LoadFromFile(path)
		if err == nil && len(old.Clusters) == 1 && len(old.AuthInfos) == 1 && old.Clusters[ContextName] != nil {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not a sandbox's kubeconfig: choose another path, or remove it", path)
}
