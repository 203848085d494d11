package kubeapi

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"nodeagent/internal/text/pattern"
)

// fieldPath matches a path such as .spec.containers[name="web"].env[0]. It names keys, and no other values.
const fieldPath = `(?:[\w./-]|\[[\w./-]*\]|\[name="[\w.-]*"\])+`

var (
	leadingPath = pattern.Lazy(`^` + fieldPath)
	// safeParts are the parts of the API server's messages that hold only fixed words, names and paths.
	safeParts = pattern.Lazy(strings.Join([]string{
		`failed to create typed patch`,
		`\.` + fieldPath + `: (?:expected (?:string|numeric|boolean|list|map)|field not declared in schema)`,
		`duplicate entries for key`, `error decoding YAML`, `illegal base64 data`, `unrecognized type`,
		`quantities must match the regular expression`, `field is immutable`, `may not change once set`,
		`(?:admission|failed calling) webhook "[\w.-]+"(?: denied the request)?`,
		`ValidatingAdmissionPolicy '[\w.-]+'`, `violates PodSecurity "[\w:.]+"`, `exceeded quota: [\w.-]+`,
		`User "[\w:.@-]+" cannot \w+ resource "[\w/]+"`, `because it is being terminated`,
		`no endpoints available for service "[\w.-]+"`, `service "[\w.-]+" not found`,
		`connection refused`, `context deadline exceeded`, `x509: certificate`, `etcdserver: [a-z :]+`,
	}, "|"))
)

// WithoutValues returns the refusal of a write in a form that may be shown to anyone. Any other error is unchanged.
//
// The API server, its policies and its webhooks quote the values of objects, in any encoding, and an object of any
// kind may hold a secret. So the server's message is not filtered, but rebuilt from the parts that hold no value.
func WithoutValues(err error) error {
	refusal, ok := errors.AsType[*StatusError](err)
	if !ok {
		return err
	}
	parts := safeParts().FindAllString(refusal.Message, -1)
	if d := refusal.Details; refusal.Code == http.StatusNotFound && d.Name != "" {
		parts = append(parts, d.Kind+" "+d.Name+" not found")
	}
	for _, cause := range refusal.Details.Causes {
		if field := leadingPath().FindString(cause.Field); field != "" {
			parts = append(parts, field+": "+describeCause(cause.Reason))
		}
	}
	message := cmp.Or(strings.Join(slices.Compact(parts), "; "), "the reason is left out, as it may quote a secret")
	return &StatusError{Code: refusal.Code, Message: message}
}

func describeCause(reason string) string {
	return cmp.Or(map[string]string{
		"FieldValueRequired": "required value", "FieldValueDuplicate": "duplicate value",
		"FieldValueNotSupported": "unsupported value", "FieldValueForbidden": "forbidden",
		"FieldValueNotFound": "not found", "FieldValueTooLong": "too long", "FieldValueTooMany": "too many items",
	}[reason], "invalid value")
}
