package source

import (
	"io"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/text/problem"
)

// Offline reads a document that the user named, where - is stdin. If image is
// not the running host, its defaults come first.
func Offline(names []string, stdin io.Reader, image rootfs.FS) (texts []cloud.Text, err error) {
	if !image.Live() {
		texts, err = Defaults(image)
		if err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		own := cloud.Text{Source: name}
		if name == "-" {
			own.Source = "stdin"
			own.Data, err = io.ReadAll(io.LimitReader(stdin, kubeenv.MaxInput+1))
		} else {
			own.Data, err = rootfs.FS("").ReadAtMost(name, kubeenv.MaxInput+1)
		}
		if err != nil {
			return nil, problem.New(problem.Place{}, "%v", err)
		}
		texts = append(texts, own)
	}
	return texts, nil
}
