package lifecycle_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/node/outcome"
	"nodeagent/test/fakeapi"
)

func namesOf[T fakeapi.Object](w *world, namespace string) (names []string) {
	for _, object := range fakeapi.List[T](w.Store(), namespace) {
		names = append(names, object.GetName())
	}
	return names
}

func TestABootstrapTokenThatLeavesTheDocumentIsRevoked(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master()
		h.setDoc("BOOTSTRAP_TOKEN: abcdef.0123456789abcdef\n")
		h.boot(outcome.Done)
		w.equal("the Secrets", namesOf[*corev1.Secret](w, "kube-system"), "[bootstrap-token-abcdef]")
	})
}

func TestAnAddOnThatLeavesItsManifestIsPruned(t *testing.T) {
	manifest := func(names ...string) (text []byte) {
		for _, name := range names {
			text = append(text, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: "+
				"{namespace: default, name: "+name+"}}\n"...)
		}
		return text
	}
	inWorld(t, func(w *world) {
		w.cloud = "gce"
		w.Bucket.Put("addon.yaml", manifest("apple", "pear"))
		h := w.launch("master", w.masterDoc+"ADDON_URLS: "+vault+"addon.yaml\nADDON_PRUNE: true\n").booted()
		w.equal("the objects", namesOf[*corev1.ServiceAccount](w, "default"), "[apple pear]")
		w.Bucket.Put("addon.yaml", manifest("pear", "plum"))
		h.boot(outcome.Done)
		w.equal("the objects after the change", namesOf[*corev1.ServiceAccount](w, "default"), "[pear plum]")
	})
}
