package tables

import "iter"

// An Inspector looks at every row of each load, for what one cell alone cannot tell.
// Its values must be comparable, and equal if they do the same.
type Inspector interface {
	// Inspect gets each row with its number, which counts what unit says: "line" or
	// "row". It must keep no row, and its warnings must quote none.
	Inspect(unit string, rows iter.Seq2[int, Row]) (finding any, warnings []string)
}

// Finding returns what an inspector of [Spec.Inspectors] found in these rows. It is nil for nil Rows.
func (r *Rows) Finding(of Inspector) any {
	if r == nil {
		return nil
	}
	return r.findings[of]
}

func (b *builder) inspect() map[Inspector]any {
	findings := map[Inspector]any{}
	for _, inspector := range b.spec.Inspectors {
		finding, warnings := inspector.Inspect(b.unit, func(yield func(int, Row) bool) {
			for row := range b.gathered() {
				if !yield(row.number, Row(row.cells)) {
					return
				}
			}
		})
		findings[inspector], b.warnings = finding, append(b.warnings, warnings...)
	}
	return findings
}
