package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// explain words a failure for status, Events and the log. It never quotes a
// registry's answer, which can hold a token or echo the credentials.
func explain(action string, err error) error {
	if err == nil {
		return nil
	}
	cause := "the registry's answer is not usable"
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		cause = fmt.Sprintf("the registry answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	} else if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause = certificate.Error()
	} else if network, ok := errors.AsType[*net.OpError](err); ok {
		cause = "the registry is unreachable: " + network.Error()
	} else if errors.Is(err, context.DeadlineExceeded) {
		cause = "it took too long"
	}
	return fmt.Errorf("%s: %s", action, cause)
}

func hasStatus(err error, codes ...int) bool {
	answer, ok := errors.AsType[*transport.Error](err)
	return ok && slices.Contains(codes, answer.StatusCode)
}
