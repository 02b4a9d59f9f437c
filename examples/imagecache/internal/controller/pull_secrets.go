package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
	"github.com/truce-k8s/truce/examples/imagecache/internal/registry"
)

// +kubebuilder:rbac:groups="",resources=secrets;serviceaccounts,verbs=get

// credentials collects those for source from the pull secrets of the Repository,
// the pods and their ServiceAccounts. An unusable secret does not stop the
// others: it matters only if the image then cannot be had.
func (r *CachedImageReconciler) credentials(ctx context.Context, image *v1alpha1.CachedImage, source reference.Named, pods []corev1.Pod) (credentials []authn.AuthConfig, unusable error) {
	var (
		secrets, accounts []client.ObjectKey
		errs              []error
	)
	var repository v1alpha1.Repository
	errs = append(errs, client.IgnoreNotFound(r.Get(ctx, client.ObjectKey{Name: repositoryOf(image)}, &repository)))
	for _, name := range repository.Spec.PullSecretNames {
		secrets = appendNew(secrets, client.ObjectKey{Namespace: repository.Spec.PullSecretsNamespace, Name: name})
	}
	for _, pod := range pods {
		accounts = appendNew(accounts, client.ObjectKey{Namespace: pod.Namespace, Name: cmp.Or(pod.Spec.ServiceAccountName, "default")})
		for _, ref := range pod.Spec.ImagePullSecrets {
			secrets = appendNew(secrets, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name})
		}
	}
	for _, key := range accounts {
		var account corev1.ServiceAccount
		errs = append(errs, client.IgnoreNotFound(r.Live.Get(ctx, key, &account)))
		for _, ref := range account.ImagePullSecrets {
			secrets = appendNew(secrets, client.ObjectKey{Namespace: key.Namespace, Name: ref.Name})
		}
	}
	for _, key := range secrets {
		var secret corev1.Secret
		if err := r.Live.Get(ctx, key, &secret); err != nil {
			errs = append(errs, err)
			continue
		}
		found, err := registry.Credentials(&secret, source)
		errs = append(errs, err)
		for _, config := range found {
			credentials = appendNew(credentials, config)
		}
	}
	return credentials, errors.Join(errs...)
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
