package client

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxMessage is how many characters of a server's message are shown.
const maxMessage = 600

// Code returns the HTTP status with which the server refused a request, or 0 for any other error.
func Code(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// IsDenied reports whether the server does not know the client, or does not allow the request.
func IsDenied(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }

// IgnoreNotFound returns nil if the error says that the object does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Explain rewords an error that comes straight from client-go: a refusal gains its HTTP status and is shortened,
// and a network error loses the request's URL. apierrors' predicates still match. Other errors are unchanged.
func Explain(err error) error {
	switch direct := err.(type) { //nolint:errorlint // an error that is already wrapped keeps its text
	case *url.Error:
		return direct.Err
	case *apierrors.StatusError:
		return refusal{direct}
	}
	return err
}

type refusal struct{ status *apierrors.StatusError }

func (r refusal) Unwrap() error { return r.status }

func (r refusal) Error() string {
	code := int(r.status.ErrStatus.Code)
	return fmt.Sprintf("%d %s: %s", code, http.StatusText(code), Shorten(r.status.ErrStatus.Message, maxMessage))
}

// Shorten cuts the middle out of a text of more than limit characters. The API server names the object at the
// start of a message, and the cause at its end.
func Shorten(text string, limit int) string {
	const gap = " ... "
	runes := []rune(text)
	if len(runes) <= limit {
		return text
	}
	head := limit / 2
	tail := limit - head - len(gap)
	return strings.Join([]string{string(runes[:head]), string(runes[len(runes)-tail:])}, gap)
}
