package web

import (
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

const metricPrefix = "lbctl_"

// A familyList holds metrics in the form that client_golang encodes.
//
// The metrics of a snapshot bypass prometheus.Registry, which copies, hashes and sorts the labels of every series.
// That takes several times longer than the rest of a large scrape. Here the series of one row share their labels.
type familyList []*dto.MetricFamily

type labelSet []*dto.LabelPair

func newLabelSet(name, value string) labelSet { return labelSet(nil).withLabel(name, value) }

// withLabel returns a copy of l with one more label.
func (l labelSet) withLabel(name, value string) labelSet {
	return append(slices.Clip(l), &dto.LabelPair{Name: &name, Value: &value})
}

// A seriesTable adds metrics that have one series for each row. A row is an object such as a service or a backend.
type seriesTable[Row any] struct {
	families *familyList
	rows     []Row
	// rowLabels is parallel to rows.
	rowLabels []labelSet
}

func newSeriesTable[Row any](families *familyList, rows []Row, getLabels func(*Row) labelSet) seriesTable[Row] {
	rowLabels := make([]labelSet, len(rows))
	for index := range rows {
		rowLabels[index] = getLabels(&rows[index])
	}
	return seriesTable[Row]{families: families, rows: rows, rowLabels: rowLabels}
}

// addMetric adds a counter if name ends in _total, and a gauge otherwise. It adds nothing if the table has no rows.
func (t seriesTable[Row]) addMetric(name, help string, getValue func(*Row) float64) {
	if len(t.rows) == 0 {
		return
	}
	family := &dto.MetricFamily{
		Name:   new(metricPrefix + name),
		Help:   &help,
		Metric: make([]*dto.Metric, len(t.rows)),
	}
	// The protobuf messages of all series are allocated as slices, so that the number of allocations is constant.
	series := make([]dto.Metric, len(t.rows))
	values := make([]float64, len(t.rows))
	for index := range t.rows {
		values[index] = getValue(&t.rows[index])
		series[index].Label = t.rowLabels[index]
		family.Metric[index] = &series[index]
	}
	if strings.HasSuffix(name, "_total") {
		family.Type = dto.MetricType_COUNTER.Enum()
		counters := make([]dto.Counter, len(series))
		for index := range series {
			counters[index].Value = &values[index]
			series[index].Counter = &counters[index]
		}
	} else {
		family.Type = dto.MetricType_GAUGE.Enum()
		gauges := make([]dto.Gauge, len(series))
		for index := range series {
			gauges[index].Value = &values[index]
			series[index].Gauge = &gauges[index]
		}
	}
	*t.families = append(*t.families, family)
}

// addInfoMetric adds a gauge whose value is always 1, and whose labels carry the information.
func (t seriesTable[Row]) addInfoMetric(name, help string) {
	t.addMetric(name, help, func(*Row) float64 { return 1 })
}

// addScalar adds a metric with one series and no labels.
func (f *familyList) addScalar(name, help string, value float64) {
	table := newSeriesTable(f, []float64{value}, func(*float64) labelSet { return nil })
	table.addMetric(name, help, func(value *float64) float64 { return *value })
}

// addCounts adds a metric with a series for each entry of counts. The entry's key is the value of the label labelName.
func (f *familyList) addCounts(name, help, labelName string, counts map[string]uint64) {
	keys := slices.Sorted(maps.Keys(counts))
	table := newSeriesTable(f, keys, func(key *string) labelSet { return newLabelSet(labelName, *key) })
	table.addMetric(name, help, func(key *string) float64 { return float64(counts[*key]) })
}

func boolToFloat(value bool) float64 {
	if value {
		return 1
	}
	return 0
}
