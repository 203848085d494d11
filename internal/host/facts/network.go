package facts

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var (
	errNoRoute   = errors.New("the host has no default route")
	errTentative = errors.New("the default route's interface has only tentative addresses")
)

// primaryInterface returns the usable addresses and the MTU of the default route's interface.
// For a multipath route, it returns the addresses of all its interfaces and the smallest MTU.
func primaryInterface() (addrs []netip.Addr, mtu int, err error) {
	route, err := defaultRoute()
	if err != nil {
		return nil, 0, err
	}
	var all []netlink.Addr
	for _, index := range interfacesOf(route) {
		link, err := netlink.LinkByIndex(index)
		if err != nil {
			return nil, 0, fmt.Errorf("reading interface %d: %w", index, err)
		}
		own, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
		if err != nil {
			return nil, 0, fmt.Errorf("listing the addresses of %s: %w", link.Attrs().Name, err)
		}
		all, mtu = append(all, own...), min(cmp.Or(mtu, link.Attrs().MTU), link.Attrs().MTU)
	}
	addrs, pending := usable(all, route.Src)
	if len(addrs) == 0 && pending {
		return nil, 0, errTentative
	}
	return addrs, mtu, nil
}

// defaultRoute returns the main table's default route with the lowest metric. IPv4 comes before IPv6.
func defaultRoute() (netlink.Route, error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := dump(func() ([]netlink.Route, error) {
			// A filter with no destination matches default routes.
			return netlink.RouteListFiltered(family, &netlink.Route{}, netlink.RT_FILTER_DST)
		})
		if err != nil {
			return netlink.Route{}, fmt.Errorf("listing routes: %w", err)
		}
		// A kernel without IPv6 answers a request for that family with the routes of all others.
		routes = slices.DeleteFunc(routes, func(r netlink.Route) bool {
			return r.Family != family || r.Type != unix.RTN_UNICAST || len(interfacesOf(r)) == 0
		})
		if len(routes) > 0 {
			byMetric := func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) }
			return slices.MinFunc(routes, byMetric), nil
		}
	}
	return netlink.Route{}, errNoRoute
}

// interfacesOf returns the indexes of the interfaces that the kernel would use for a route.
func interfacesOf(route netlink.Route) (indexes []int) {
	hops := route.MultiPath
	if len(hops) == 0 {
		hops = []*netlink.NexthopInfo{{LinkIndex: route.LinkIndex, Flags: route.Flags}}
	}
	for _, hop := range hops {
		if hop.LinkIndex != 0 && hop.Flags&unix.RTNH_F_DEAD == 0 && !slices.Contains(indexes, hop.LinkIndex) {
			indexes = append(indexes, hop.LinkIndex)
		}
	}
	return indexes
}

// usable returns the global addresses that a server can listen on, the best first.
// pending reports whether another address is still in duplicate address detection.
func usable(all []netlink.Addr, source net.IP) (addrs []netip.Addr, pending bool) {
	rank := func(a netlink.Addr) int {
		switch {
		case a.IP.Equal(source):
			return 0
		case a.Flags&(unix.IFA_F_SECONDARY|unix.IFA_F_DEPRECATED) != 0: // for IPv6, "secondary" means temporary
			return 2
		}
		return 1
	}
	slices.SortStableFunc(all, func(a, b netlink.Addr) int { return cmp.Compare(rank(a), rank(b)) })
	for _, a := range all {
		addr, _ := netip.AddrFromSlice(a.IP) // an invalid address is not global
		switch addr = addr.Unmap(); {
		case !addr.IsGlobalUnicast() || a.Flags&unix.IFA_F_DADFAILED != 0:
		case a.Flags&unix.IFA_F_TENTATIVE != 0:
			pending = true
		default:
			addrs = append(addrs, addr)
		}
	}
	return addrs, pending
}

// dump repeats a listing that the kernel reports as inconsistent, which happens when a pod starts during it.
func dump[T any](list func() ([]T, error)) (all []T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}
