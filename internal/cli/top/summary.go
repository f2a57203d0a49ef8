//go:build linux

package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/api"
)

// renderSummary returns the lines above the table, which describe the whole balancer.
func renderSummary(frame Frame) []styledLine {
	status := frame.status
	var interfaces []string
	for _, attached := range status.Interfaces {
		interfaces = append(interfaces, fmt.Sprintf("%s (%s)", attached.Name, attached.XDP))
	}
	uptime := frame.Time.Sub(status.Started).Truncate(time.Second)
	title := fmt.Sprintf("lbctl  %s  up %s  %s",
		frame.Time.Local().Format(time.TimeOnly), uptime, strings.Join(interfaces, ", "))
	totals := fmt.Sprintf("%s pkt/s  %s bit/s  %s conn/s  flows %s of %s",
		formatSI(frame.Packets), formatSI(frame.Bits), formatSI(frame.Connections),
		formatSI(float64(status.FlowsLive)), formatSI(float64(status.MaxFlows)))

	lines := []styledLine{{styleBold, title}, {styleNormal, totals}, renderDrops(frame)}
	if status.BGP != nil || status.Cluster != nil {
		lines = append(lines, renderPeers(status))
	}
	if status.Unready != "" {
		lines = append(lines, styledLine{styleError, "NOT READY: " + status.Unready})
	}
	return append(lines, blankLine)
}

// renderDrops lists the drop reasons whose counters are not zero, in descending order of rate.
func renderDrops(frame Frame) styledLine {
	totals := frame.status.Drops
	reasons := slices.SortedFunc(maps.Keys(totals), func(a, b string) int {
		return cmp.Or(cmp.Compare(frame.DropRates[b], frame.DropRates[a]), cmp.Compare(a, b))
	})
	lineStyle := styleNormal
	var entries []string
	for _, reason := range reasons {
		rate := frame.DropRates[reason]
		if total := float64(totals[reason]); total > 0 {
			entries = append(entries, fmt.Sprintf("%s %s/s (%s total)", reason, formatSI(rate), formatSI(total)))
		}
		if rate > 0 {
			lineStyle = styleWarning
		}
	}
	return styledLine{lineStyle, "drops: " + cmp.Or(strings.Join(entries, ", "), "none")}
}

// renderPeers counts the established BGP sessions and the connected cluster members.
func renderPeers(status api.Status) styledLine {
	line := styledLine{style: styleNormal}
	appendCount := func(label string, upCount, totalCount int) {
		line.text += fmt.Sprintf("%s: %d of %d  ", label, upCount, totalCount)
		if upCount < totalCount {
			line.style = styleWarning
		}
	}
	if bgp := status.BGP; bgp != nil {
		isEstablished := func(peer api.BGPPeer) bool { return peer.Established }
		appendCount("BGP sessions", countMatches(bgp.Peers, isEstablished), len(bgp.Peers))
	}
	if cluster := status.Cluster; cluster != nil {
		isConnected := func(member api.Member) bool { return member.Self || member.Connected }
		appendCount("cluster members", countMatches(cluster.Members, isConnected), len(cluster.Members))
	}
	return line
}

func countMatches[T any](items []T, isMatch func(T) bool) int {
	count := 0
	for _, item := range items {
		if isMatch(item) {
			count++
		}
	}
	return count
}
