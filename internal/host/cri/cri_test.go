package cri

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type pod struct {
	labels  map[string]string
	ip      string
	stopped bool
}

type fakeRuntime struct {
	v1.UnimplementedRuntimeServiceServer
	v1.UnimplementedImageServiceServer
	pods    map[string]*pod
	started *v1.PodSandboxConfig
	failure error
}

func (f *fakeRuntime) RunPodSandbox(_ context.Context, r *v1.RunPodSandboxRequest) (*v1.RunPodSandboxResponse, error) {
	f.started, f.pods["new"] = r.Config, &pod{labels: r.Config.Labels}
	return &v1.RunPodSandboxResponse{PodSandboxId: "new"}, f.failure
}

func (f *fakeRuntime) ListPodSandbox(
	_ context.Context, r *v1.ListPodSandboxRequest,
) (*v1.ListPodSandboxResponse, error) {
	list := &v1.ListPodSandboxResponse{}
	for id, p := range f.pods {
		if selector := r.Filter.GetLabelSelector(); selector == nil || maps.Equal(selector, p.labels) {
			list.Items = append(list.Items, &v1.PodSandbox{Id: id})
		}
	}
	return list, nil
}

func (f *fakeRuntime) PodSandboxStatus(
	_ context.Context, r *v1.PodSandboxStatusRequest,
) (*v1.PodSandboxStatusResponse, error) {
	network := &v1.PodSandboxNetworkStatus{Ip: f.pods[r.PodSandboxId].ip}
	return &v1.PodSandboxStatusResponse{Status: &v1.PodSandboxStatus{Network: network}}, f.failure
}

func (f *fakeRuntime) StopPodSandbox(
	_ context.Context, r *v1.StopPodSandboxRequest,
) (*v1.StopPodSandboxResponse, error) {
	f.pods[r.PodSandboxId].stopped = true
	return &v1.StopPodSandboxResponse{}, nil
}

func (f *fakeRuntime) RemovePodSandbox(
	_ context.Context, r *v1.RemovePodSandboxRequest,
) (*v1.RemovePodSandboxResponse, error) {
	if !f.pods[r.PodSandboxId].stopped {
		return nil, status.Error(codes.FailedPrecondition, "the sandbox is running")
	}
	delete(f.pods, r.PodSandboxId)
	return &v1.RemovePodSandboxResponse{}, nil
}

func (*fakeRuntime) ImageStatus(_ context.Context, r *v1.ImageStatusRequest) (*v1.ImageStatusResponse, error) {
	if r.Image.Image != "pause:3" {
		return &v1.ImageStatusResponse{}, nil
	}
	return &v1.ImageStatusResponse{Image: &v1.Image{Id: "1"}}, nil
}

func serve(t *testing.T, f *fakeRuntime) Runtime {
	t.Helper()
	socket := t.TempDir() + "/s"
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	v1.RegisterRuntimeServiceServer(server, f)
	v1.RegisterImageServiceServer(server, f)
	go server.Serve(listener) //nolint:errcheck // it ends when it is stopped
	t.Cleanup(server.Stop)
	return Runtime(socket)
}

func TestTrySandbox(t *testing.T) {
	for _, c := range []struct {
		hostNetwork bool
		failure     error
		network     v1.NamespaceMode
		want        string
	}{
		{true, nil, v1.NamespaceMode_NODE, "<nil>"},
		{false, status.Error(codes.Unknown, "no such plugin"), v1.NamespaceMode_POD, "no such plugin"},
	} {
		f := &fakeRuntime{failure: c.failure, pods: map[string]*pod{"user": {}, "left": {labels: probeLabels}}}
		if err := serve(t, f).TrySandbox(t.Context(), "pods.slice", c.hostNetwork); fmt.Sprint(err) != c.want {
			t.Errorf("got %v, want %s", err, c.want)
		}
		linux := f.started.Linux
		if linux.CgroupParent != "pods.slice" || linux.SecurityContext.NamespaceOptions.Network != c.network {
			t.Errorf("started %v", f.started)
		}
		if left := slices.Collect(maps.Keys(f.pods)); !slices.Equal(left, []string{"user"}) || f.pods["user"].stopped {
			t.Errorf("the pods %q remain", left)
		}
	}
}

func TestOnlyPodsWithAnAddressAreStopped(t *testing.T) {
	f := &fakeRuntime{pods: map[string]*pod{"host": {}, "own": {ip: "10.1.0.2"}}}
	if err := serve(t, f).StopAddressed(t.Context()); err != nil || f.pods["host"].stopped || !f.pods["own"].stopped {
		t.Errorf("got %v, with %v and %v", err, f.pods["host"], f.pods["own"])
	}
	for code, fails := range map[codes.Code]bool{codes.NotFound: false, codes.Internal: true} {
		f := &fakeRuntime{pods: f.pods, failure: status.Error(code, "")}
		if err := serve(t, f).StopAddressed(t.Context()); (err != nil) != fails {
			t.Errorf("%s: got %v", code, err)
		}
	}
}

func TestHasImage(t *testing.T) {
	runtime := "unix://" + serve(t, &fakeRuntime{})
	for name, want := range map[string]bool{"pause:3": true, "pause:4": false} {
		if has, err := runtime.HasImage(t.Context(), name); has != want || err != nil {
			t.Errorf("%s: got %v, %v", name, has, err)
		}
	}
	if _, err := (runtime + "-absent").HasImage(t.Context(), "pause:3"); status.Code(err) != codes.Unavailable {
		t.Errorf("without a runtime: got %v", err)
	}
}
