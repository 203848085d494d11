// Package cri starts and stops pod sandboxes and looks up images, as a kubelet does.
// It touches only the container runtime's socket.
package cri

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Runtime is the path of a container runtime's socket, with or without unix://.
type Runtime string

// maxReply is the kubelet's limit too. A list of many pods exceeds gRPC's default.
const maxReply = 16 << 20

// call connects for the length of do. A runtime that is not listening fails the first request at once.
func (r Runtime) call(do func(*grpc.ClientConn) error) error {
	conn, err := grpc.NewClient("unix:"+strings.TrimPrefix(string(r), "unix://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)))
	if err != nil {
		return fmt.Errorf("cannot use the container runtime's socket %s: %w", r, err)
	}
	defer conn.Close()
	return do(conn)
}

// probeLabels mark the sandboxes that the agent starts.
var probeLabels = map[string]string{"nodeagent": "check"}

// TrySandbox starts an empty pod, and removes it.
func (r Runtime) TrySandbox(ctx context.Context, cgroupParent string, hostNetwork bool) error {
	network := runtimeapi.NamespaceMode_POD
	if hostNetwork {
		network = runtimeapi.NamespaceMode_NODE
	}
	config := &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "nodeagent-check", Uid: rand.Text(), Namespace: "kube-system"},
		Labels:   probeLabels,
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			CgroupParent: cgroupParent,
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
				NamespaceOptions: &runtimeapi.NamespaceOption{Network: network},
			},
		},
	}
	return r.call(func(conn *grpc.ClientConn) error {
		pods := runtimeapi.NewRuntimeServiceClient(conn)
		defer removeProbes(context.WithoutCancel(ctx), pods)
		if _, err := pods.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config}); err != nil {
			return errors.New(status.Convert(err).Message()) // operators read this, and gRPC's code tells them nothing
		}
		return nil
	})
}

// removeProbes also removes the sandboxes of earlier attempts: one whose network could not be set up cannot be
// removed until the network is fixed. It ignores errors, because the kubelet collects whatever stays.
func removeProbes(ctx context.Context, pods runtimeapi.RuntimeServiceClient) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	filter := &runtimeapi.PodSandboxFilter{LabelSelector: probeLabels}
	list, _ := pods.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: filter})
	for _, pod := range list.GetItems() {
		_, _ = pods.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.Id})
		_, _ = pods.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: pod.Id})
	}
}

// HasImage reports whether the runtime has an image.
func (r Runtime) HasImage(ctx context.Context, name string) (has bool, err error) {
	err = r.call(func(conn *grpc.ClientConn) error {
		request := &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}}
		reply, err := runtimeapi.NewImageServiceClient(conn).ImageStatus(ctx, request)
		has = reply.GetImage() != nil
		return err
	})
	return has, err
}

// StopAddressed stops the pods that have an IP address of their own, and leaves those on the host's network.
func (r Runtime) StopAddressed(ctx context.Context) error {
	return r.call(func(conn *grpc.ClientConn) error {
		pods := runtimeapi.NewRuntimeServiceClient(conn)
		list, err := pods.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
		failures := []error{err}
		for _, pod := range list.GetItems() {
			reply, err := pods.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pod.Id})
			if reply.GetStatus().GetNetwork().GetIp() != "" {
				_, err = pods.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.Id})
			}
			if status.Code(err) != codes.NotFound { // the pod may have been removed since it was listed
				failures = append(failures, err)
			}
		}
		return errors.Join(failures...)
	})
}
