package apply

import (
	"encoding/json"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// checkSecret refuses a Secret whose values are not strings, such as a password of digits that YAML has read as
// a number. The API server would refuse it too, but would write the value to its own log and to the audit log.
func checkSecret(a Address, encoded []byte) error {
	if a.Resource.Group != "" || a.Resource.Resource != "secrets" {
		return nil
	}
	var secret map[string]any
	if err := json.Unmarshal(encoded, &secret); err != nil {
		return err
	}
	for _, field := range []string{"data", "stringData"} {
		values, isMap := secret[field].(map[string]any)
		if !isMap && secret[field] != nil {
			return apierrors.NewBadRequest("." + field + ": expected map")
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if _, isString := values[key].(string); !isString && values[key] != nil {
				return apierrors.NewBadRequest("." + field + "." + key + ": expected string")
			}
		}
	}
	return nil
}
