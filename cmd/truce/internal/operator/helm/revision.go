package helm

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"

	chartcommon "helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// What the operator adds to Helm's Secret. "truce help helm" describes each. Helm
// drops them all when it writes, and the revision then counts as another's.
const (
	inputsAnnotation   = operator.Prefix + "inputs"
	serverAnnotation   = operator.Prefix + "server"
	attemptAnnotation  = operator.Prefix + "attempt"
	stepAnnotation     = operator.Prefix + "step"
	hookAnnotation     = operator.Prefix + "hook"
	failuresAnnotation = operator.Prefix + "failures"
	createdKey         = "created"
	generatedKey       = "generated"
	hiddenKey          = "hidden"
	serverKey          = "server"
)

const (
	releaseKey = "release"
	// maxRelease bounds what a Secret of at most 1 MiB may unpack to.
	maxRelease = 64 << 20
)

// revision is a stored release.
type revision struct {
	secret *corev1.Secret

	// These are nil until it is opened.
	*release.Release
	objects []object
}

// close frees what opening took.
func (r *revision) close() { r.Release, r.objects = nil, nil }

func (r *revision) number() int {
	number, _ := strconv.Atoi(r.secret.Labels["version"])
	return number
}

func (r *revision) status() common.Status { return common.Status(r.secret.Labels["status"]) }

func (r *revision) annotation(key string) string { return r.secret.Annotations[key] }

func (r *revision) annotate(key, value string) {
	if metav1.SetMetaDataAnnotation(&r.secret.ObjectMeta, key, value); value == "" {
		delete(r.secret.Annotations, key)
	}
}

// ours reports whether this operator made or has adopted r.
func (r *revision) ours() bool { return r.annotation(inputsAnnotation) != "" }

// wasDeployed reports whether r is more than an attempt.
func (r *revision) wasDeployed() bool {
	status := r.status()
	return status == common.StatusDeployed || status == common.StatusSuperseded || status == common.StatusUninstalling && r.secret.Data[createdKey] == nil
}

// server returns what r was rendered for, or nil if that is not known.
func (r *revision) server() (capabilities *chartcommon.Capabilities) {
	_ = unpack(r.secret.Data[serverKey], &capabilities)
	return capabilities
}

func isInstall(r *release.Release) bool {
	return r.Version == 1 || !r.Info.FirstDeployed.IsZero() && r.Info.FirstDeployed.Equal(r.Info.LastDeployed)
}

// objectsOf returns the objects of opened revisions, of which any can be nil.
func objectsOf(revisions ...*revision) (all []object) {
	for _, r := range revisions {
		if r != nil {
			all = append(all, r.objects...)
		}
	}
	return all
}

// everythingOf is objectsOf with the objects of hooks.
func everythingOf(revisions ...*revision) (all []object) {
	for _, r := range revisions {
		if r != nil {
			all = slices.Concat(all, r.objects, hookObjects(r.Release))
		}
	}
	return all
}

func decodeRelease(data []byte) (*release.Release, error) {
	var r release.Release
	if err := unpack(data, &r); err != nil {
		return nil, err
	}
	if r.Info == nil || r.Chart == nil {
		return nil, errors.New("it holds no Helm release")
	}
	return &r, nil
}

// unpack reads Helm's encoding: base64 of gzip of JSON.
func unpack[T any](data []byte, value *T) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, data)
	if err != nil {
		return err
	}
	// Early versions of Helm did not compress.
	if unzip, err := gzip.NewReader(bytes.NewReader(packed)); err == nil {
		if packed, err = io.ReadAll(io.LimitReader(unzip, maxRelease+1)); err != nil {
			return err
		}
	}
	if len(packed) > maxRelease {
		return fmt.Errorf("it unpacks to more than %d MiB", maxRelease>>20)
	}
	if json.Unmarshal(packed, value) != nil {
		return errors.New("it holds no Helm release") // The parser's error can quote a secret.
	}
	return nil
}

// compressors are kept, as each takes a megabyte to make.
var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestCompression)
	return w
}}

func pack[T any](value T) ([]byte, error) {
	var packed bytes.Buffer
	zip, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(zip)
	zip.Reset(&packed)
	if err := errors.Join(json.NewEncoder(zip).Encode(value), zip.Close()); err != nil {
		return nil, err
	}
	if size := base64.StdEncoding.EncodedLen(packed.Len()); size > corev1.MaxSecretSize {
		return nil, fmt.Errorf("it packs to %d KiB, and a Secret holds 1024: list files that the chart does not need in .helmignore", size>>10)
	}
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), nil
}
