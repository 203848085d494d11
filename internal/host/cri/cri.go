// Package cri starts and stops pods' sandboxes through the container runtime's socket, as a kubelet does.
// It makes its few gRPC calls over plain HTTP/2, which spares the binary a gRPC client.
package cri

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/text/proto"
)

// Runtime is the path of its socket.
type Runtime string

// The runtime's two services.
const pods, images = "RuntimeService/", "ImageService/"

// frame is the length of what stands before a message: a flag, and the message's own length.
const frame = 5

func (r Runtime) call(ctx context.Context, method string, message []byte) ([]byte, error) {
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(string(r), "unix://"))
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost,
		"http://localhost/runtime.v1."+method, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("asking the runtime: %w", err)
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	// A failure has no body, and may have its trailers among the headers.
	field := func(name string) string { return cmp.Or(resp.Trailer.Get(name), resp.Header.Get(name)) }
	if err == nil && (field("Grpc-Status") != "0" || len(reply) < frame) {
		reason, _ := url.PathUnescape(field("Grpc-Message")) // then the status must do
		err = errors.New(cmp.Or(reason, "the runtime answers with status "+field("Grpc-Status")))
	}
	if err != nil {
		return nil, err
	}
	return reply[frame:], nil
}

// ownLabel is an entry of a map, and marks the agent's sandboxes.
var ownLabel = slices.Concat(proto.Text(1, "nodeagent"), proto.Text(2, "check"))

// TrySandbox starts an empty pod, and removes it.
func (r Runtime) TrySandbox(ctx context.Context, cgroupParent string, hostNetwork bool) error {
	const (
		config                             = 1
		metadata, labels, linux            = 1, 6, 8
		name, uid, namespace               = 1, 2, 3
		parent, security, options, network = 1, 2, 1, 1
		ofTheNode                          = 2
	)
	mode := uint64(0)
	if hostNetwork {
		mode = ofTheNode
	}
	_, err := r.call(ctx, pods+"RunPodSandbox", proto.Message(config,
		proto.Message(metadata,
			proto.Text(name, "nodeagent-check"), proto.Text(uid, rand.Text()), proto.Text(namespace, "kube-system")),
		proto.Message(labels, ownLabel),
		proto.Message(linux, proto.Text(parent, cgroupParent),
			proto.Message(security, proto.Message(options, proto.Number(network, mode))))))
	r.removeOwn(context.WithoutCancel(ctx))
	return err
}

// removeOwn also removes those that earlier tries have left, as one whose network
// could not be set up cannot be removed until that is mended. What stays is the kubelet's garbage.
func (r Runtime) removeOwn(ctx context.Context) {
	const filter, selector, items, id = 1, 3, 1, 1
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	list, _ := r.call(ctx, pods+"ListPodSandbox", proto.Message(filter, proto.Message(selector, ownLabel)))
	for _, item := range proto.All(list, items) {
		which := proto.Message(id, proto.Get(item, id))
		_, _ = r.call(ctx, pods+"StopPodSandbox", which)
		_, _ = r.call(ctx, pods+"RemovePodSandbox", which)
	}
}

// HasImage reports whether the runtime has an image.
func (r Runtime) HasImage(ctx context.Context, name string) (bool, error) {
	const image = 1
	reply, err := r.call(ctx, images+"ImageStatus", proto.Message(image, proto.Text(image, name)))
	return len(proto.Get(reply, image)) > 0, err
}

// StopAddressed stops the pods that have an address of their own.
func (r Runtime) StopAddressed(ctx context.Context) error {
	const items, id, status, network, ip = 1, 1, 1, 5, 1
	list, err := r.call(ctx, pods+"ListPodSandbox", nil)
	for _, item := range proto.All(list, items) {
		which := proto.Message(id, proto.Get(item, id))
		reply, fault := r.call(ctx, pods+"PodSandboxStatus", which)
		if len(proto.Get(reply, status, network, ip)) > 0 {
			_, fault = r.call(ctx, pods+"StopPodSandbox", which)
		}
		err = errors.Join(err, fault)
	}
	return err
}
