// Package registry copies images into the cache registry and deletes them there.
// Its errors are safe to show.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// A Cache is the registry that holds the copies.
type Cache struct {
	Registry name.Registry
	// Keychain has the credentials for Registry, and is used for no other.
	Keychain authn.Keychain
	// Transport carries the requests to all registries.
	Transport http.RoundTripper
}

// Reference is where the copy called id is. Each has a repository to itself:
// registries delete by digest, which would take along another tag of the same image.
func (c *Cache) Reference(id string) name.Tag { return c.Registry.Repo("cache", id).Tag("latest") }

func (c *Cache) options(ctx context.Context, auth remote.Option) []remote.Option {
	// Retrying is the controller's business.
	return []remote.Option{auth, remote.WithContext(ctx), remote.WithTransport(c.Transport), remote.WithRetryBackoff(remote.Backoff{Steps: 1})}
}

func (c *Cache) own(ctx context.Context) []remote.Option {
	return c.options(ctx, remote.WithAuthFromKeychain(c.Keychain))
}

// Find gets the manifest of source with the first credentials that work, or with none.
func (c *Cache) Find(ctx context.Context, source reference.Named, credentials []authn.AuthConfig) (*remote.Descriptor, error) {
	ref, err := name.ParseReference(source.String())
	if err != nil {
		return nil, err
	}
	for _, config := range credentials {
		found, err := remote.Get(ref, c.options(ctx, remote.WithAuth(authn.FromConfig(config)))...)
		if !hasStatus(err, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound) {
			return found, explain("get "+source.String(), err)
		}
	}
	found, err := remote.Get(ref, c.options(ctx, remote.WithAuth(authn.Anonymous))...)
	return found, explain(fmt.Sprintf("get %s (%d credentials tried)", source, len(credentials)), err)
}

// Digest returns that of a copy, or "" if there is none.
func (c *Cache) Digest(ctx context.Context, id string) (string, error) {
	found, err := remote.Head(c.Reference(id), c.own(ctx)...)
	switch {
	case hasStatus(err, http.StatusNotFound):
		return "", nil
	case err != nil:
		return "", explain("look for "+c.Reference(id).String(), err)
	}
	return found.Digest.String(), nil
}

// Store copies an image with all its platforms, and keeps its digest.
func (c *Cache) Store(ctx context.Context, id string, source *remote.Descriptor) error {
	return explain("copy to "+c.Reference(id).String(), remote.Push(c.Reference(id), source, c.own(ctx)...))
}

// Prune deletes the manifests of a copy's former digest that the present one
// does not share. Layers are left to the registry's garbage collector.
func (c *Cache) Prune(ctx context.Context, id, former, present string) error {
	doomed, err := c.manifests(ctx, id, former)
	kept, keptErr := c.manifests(ctx, id, present)
	if err = errors.Join(err, keptErr); err != nil {
		return explain("read "+c.Reference(id).String(), err)
	}
	for _, manifest := range doomed {
		if slices.Contains(kept, manifest) {
			continue
		}
		if err := remote.Delete(manifest, c.own(ctx)...); err != nil && !hasStatus(err, http.StatusNotFound) {
			return explain("delete "+manifest.String(), err)
		}
	}
	return nil
}

// Delete removes a copy, and what is left of its recorded digest.
func (c *Cache) Delete(ctx context.Context, id, recorded string) error {
	digest, err := c.Digest(ctx, id)
	if err != nil {
		return err
	}
	if err := errors.Join(c.Prune(ctx, id, digest, ""), c.Prune(ctx, id, recorded, "")); err != nil {
		return err
	}
	// Some registries drop a tag with its manifest, and refuse to delete it by name.
	if digest, err = c.Digest(ctx, id); digest == "" {
		return err
	}
	return explain("delete "+c.Reference(id).String(), remote.Delete(c.Reference(id), c.own(ctx)...))
}

// manifests puts an index after its platforms, so that a deletion that is cut short can find the rest.
func (c *Cache) manifests(ctx context.Context, id, digest string) ([]name.Digest, error) {
	if digest == "" {
		return nil, nil
	}
	ref := c.Reference(id).Digest(digest)
	found, err := remote.Get(ref, c.own(ctx)...)
	switch {
	case hasStatus(err, http.StatusNotFound):
		return nil, nil
	case err != nil || !found.MediaType.IsIndex():
		return []name.Digest{ref}, err
	}
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	listing, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var all []name.Digest
	for _, platform := range listing.Manifests {
		below, err := c.manifests(ctx, id, platform.Digest.String())
		if err != nil {
			return nil, err
		}
		all = append(all, below...)
	}
	return append(all, ref), nil
}
