package compat

import (
	"go/types"
	"testing"
)

// Another module cannot import internal packages. Package api must therefore have an alias for each internal type
// that its declarations expose, and must redeclare the constants of those types.
func TestAPIAliasesEveryExposedInternalType(t *testing.T) {
	apiPackage := mustImport(t, modulePath+"api")
	aliasedTypes := map[types.Type]bool{}
	declaredConstants := map[string]bool{}
	for _, object := range listExportedObjects(apiPackage) {
		switch object := object.(type) {
		case *types.TypeName:
			aliasedTypes[types.Unalias(object.Type())] = true
		case *types.Const:
			declaredConstants[formatTypeAndValue(object)] = true
		}
	}
	for exposedType := range findExposedTypes(apiPackage) {
		named, ok := exposedType.(*types.Named)
		if !ok || !isInternalPackage(named.Obj().Pkg()) {
			continue
		}
		if !aliasedTypes[named] {
			t.Errorf("package api has no alias for %s", named)
		}
		if named.Obj().Name() == "Duration" {
			continue // The constants of type Duration are limits and defaults, not an enumeration.
		}
		for _, object := range listExportedObjects(mustImport(t, named.Obj().Pkg().Path())) {
			constant, ok := object.(*types.Const)
			if ok && constant.Type() == exposedType && !declaredConstants[formatTypeAndValue(constant)] {
				t.Errorf("package api does not redeclare %s", constant)
			}
		}
	}
}

func formatTypeAndValue(constant *types.Const) string {
	return types.Unalias(constant.Type()).String() + " " + constant.Val().String()
}

// findExposedTypes returns the set of types that are reachable from the exported declarations of pkg.
func findExposedTypes(pkg *types.Package) map[types.Type]bool {
	exposed := map[types.Type]bool{}
	var visit func(types.Type)
	visit = func(current types.Type) {
		current = types.Unalias(current)
		if exposed[current] {
			return
		}
		exposed[current] = true
		for _, component := range listComponentTypes(current, pkg) {
			visit(component)
		}
	}
	for _, object := range listExportedObjects(pkg) {
		visit(object.Type())
	}
	return exposed
}

// listComponentTypes returns the types that parent refers to. Of the methods of parent, it includes only the
// exported ones that pkg declares.
func listComponentTypes(parent types.Type, pkg *types.Package) []types.Type {
	var components []types.Type
	switch parent := parent.(type) {
	case *types.Named:
		components = append(components, parent.Underlying())
		for method := range parent.Methods() {
			if method.Exported() && method.Pkg() == pkg {
				components = append(components, method.Type())
			}
		}
	case *types.Struct:
		for field := range parent.Fields() {
			if field.Exported() {
				components = append(components, field.Type())
			}
		}
	case *types.Signature:
		components = append(components, parent.Params(), parent.Results())
	case *types.Tuple:
		for variable := range parent.Variables() {
			components = append(components, variable.Type())
		}
	case *types.Map:
		components = append(components, parent.Key(), parent.Elem())
	case interface{ Elem() types.Type }:
		components = append(components, parent.Elem())
	}
	return components
}
