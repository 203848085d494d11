package apply

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"nodeagent/internal/kube/client"
)

// IsMalformed reports whether Object failed with err because of the object itself, so that a retry cannot help.
//
// Server-side apply reports a field that does not fit the schema as a 500 without a reason, as it does an etcd
// outage. To tell them apart, IsMalformed has the server validate the object in a dry run.
func IsMalformed(ctx context.Context, api *client.Client, a Address, body map[string]any, err error) bool {
	unexplained := apierrors.ReasonForError(err) == metav1.StatusReasonUnknown
	if unexplained && client.Code(err) == http.StatusInternalServerError {
		_, err = a.in(api).Create(ctx, &unstructured.Unstructured{Object: body}, metav1.CreateOptions{
			DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict,
		})
	}
	return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err)
}
