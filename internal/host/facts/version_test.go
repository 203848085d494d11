package facts

import (
	"os"
	"path/filepath"
	"testing"

	"nodeagent/test/tools"
)

func TestTheStampIsWhatTheKubeletSays(t *testing.T) {
	for _, release := range []string{"1.30.3", tools.Current} {
		dir, err := tools.Kubernetes(t.Context(), release)
		if err != nil {
			tools.Skip(t, err.Error())
		}
		said, err := ask(t.Context(), dir+"/kubelet")
		if read, ok := Stamped(dir + "/kubelet"); err != nil || !ok || read != said {
			t.Errorf("read %v, and it says %v, %v", read, said, err)
		}
	}
}

func TestAWrapperIsAsked(t *testing.T) {
	wrapper := filepath.Join(t.TempDir(), "kubelet")
	if err := os.WriteFile(wrapper, []byte("#!/bin/sh\necho Kubernetes v1.33.1-eks-7\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if v, err := new(Versions).Of(t.Context(), wrapper); err != nil || v.Text != "v1.33.1-eks-7" {
		t.Errorf("got %v, %v", v, err)
	}
}
