package compat

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
	"testing"
)

// The golden file lists the released declarations of the public packages, which must not be changed or removed.
func TestGoAPI(t *testing.T) {
	var lines []string
	for _, name := range publicPackages {
		pkg := mustImport(t, modulePath+name)
		formatter := newAPIFormatter(pkg)
		for _, object := range listExportedObjects(pkg) {
			lines = append(lines, formatter.describeObject(object)...)
		}
	}
	expectGoldenLines(t, "go_api.txt", lines)
}

// An apiFormatter describes the declarations of one package. It omits what may change without affecting users:
// parameter names, unexported fields, and the internal names of aliased types.
type apiFormatter struct {
	// aliasNames maps each internal type to the qualified name of its alias.
	aliasNames map[types.Type]string
}

func newAPIFormatter(pkg *types.Package) apiFormatter {
	formatter := apiFormatter{aliasNames: map[types.Type]string{}}
	for _, object := range listExportedObjects(pkg) {
		if alias, ok := object.(*types.TypeName); ok && alias.IsAlias() {
			formatter.aliasNames[types.Unalias(alias.Type())] = pkg.Name() + "." + alias.Name()
		}
	}
	return formatter
}

func (f apiFormatter) describeObject(object types.Object) []string {
	name := object.Pkg().Name() + "." + object.Name()
	switch object := object.(type) {
	case *types.TypeName:
		return f.describeType(name, types.Unalias(object.Type()))
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, f.formatType(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{name + " var " + f.formatType(object.Type())}
	default:
		return []string{name + " " + f.formatType(object.Type())}
	}
}

// describeType returns a line for the type itself, and one for each of its fields and methods.
func (f apiFormatter) describeType(name string, declared types.Type) []string {
	lines := []string{name + " type " + f.formatType(declared.Underlying())}
	if types.Comparable(declared) && !hasUnexportedField(declared) {
		lines = append(lines, name+" comparable")
	}
	lines = append(lines, f.describeFields(name, declared)...)
	// A method with a value receiver yields both lines, so changing a pointer receiver to a value receiver is an
	// addition.
	receivers := map[string]types.Type{"method": declared, "pointer method": types.NewPointer(declared)}
	for kind, receiver := range receivers {
		for selection := range types.NewMethodSet(receiver).Methods() {
			method := selection.Obj()
			if method.Exported() {
				signature := f.formatType(method.Type())
				lines = append(lines, fmt.Sprintf("%s.%s %s %s", name, method.Name(), kind, signature))
			}
		}
	}
	return lines
}

func (f apiFormatter) describeFields(name string, declared types.Type) []string {
	structType, ok := declared.Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	var lines []string
	for field := range structType.Fields() {
		switch {
		case !field.Exported():
			if field.Embedded() {
				lines = append(lines, f.describeFields(name, field.Type())...)
			}
		case field.Embedded():
			lines = append(lines, fmt.Sprintf("%s.%s embedded %s", name, field.Name(), f.formatType(field.Type())))
		default:
			lines = append(lines, fmt.Sprintf("%s.%s field %s", name, field.Name(), f.formatType(field.Type())))
		}
	}
	return lines
}

func hasUnexportedField(declared types.Type) bool {
	structType, ok := declared.Underlying().(*types.Struct)
	return ok && slices.ContainsFunc(slices.Collect(structType.Fields()), func(field *types.Var) bool {
		return !field.Exported()
	})
}

func (f apiFormatter) formatType(value types.Type) string {
	value = types.Unalias(value)
	if name, ok := f.aliasNames[value]; ok {
		return name
	}
	switch value := value.(type) {
	case *types.Struct:
		return "struct"
	case *types.Interface:
		return "interface"
	case *types.Pointer:
		return "*" + f.formatType(value.Elem())
	case *types.Slice:
		return "[]" + f.formatType(value.Elem())
	case *types.Map:
		return "map[" + f.formatType(value.Key()) + "]" + f.formatType(value.Elem())
	case *types.Signature:
		parameters := f.formatTuple(value.Params())
		if value.Variadic() {
			parameters += "..."
		}
		return "func(" + parameters + ") (" + f.formatTuple(value.Results()) + ")"
	default:
		return types.TypeString(value, (*types.Package).Name)
	}
}

func (f apiFormatter) formatTuple(tuple *types.Tuple) string {
	var typeNames []string
	for variable := range tuple.Variables() {
		typeNames = append(typeNames, f.formatType(variable.Type()))
	}
	return strings.Join(typeNames, ", ")
}
