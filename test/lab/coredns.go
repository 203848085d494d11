package lab

import (
	"os"

	"nodeagent/test/tools"
)

const coreDNSImage = "lab.test/coredns:1"

// WithDNS is the line of a master's kube-env that names the lab's CoreDNS.
const WithDNS = "ENABLE_CLUSTER_DNS: true\nCOREDNS_IMAGE: " + coreDNSImage + "\n"

// CoreDNS returns the files with which a host runs that image. Not every host has it,
// as importing it takes a second.
func (l *Lab) CoreDNS() (map[string]string, error) {
	path, err := tools.CoreDNS(l.ctx)
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	archive := ContainerImages(map[string]string{"coredns": string(program)},
		map[string][]string{coreDNSImage: {"/coredns"}})
	return map[string]string{"/opt/kubernetes/images/coredns.tar": string(archive)}, err
}
