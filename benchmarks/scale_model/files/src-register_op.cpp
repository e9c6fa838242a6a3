static registry operators;
void register_op(const char* name, code run) { operators.add(name, run); }
bool has_op(const std::text& name) { return operators.find(name.data) >= 0; }
operation load_op(const std::text& name)
{
    operators.run(name.data, "Operator not found: ");
    return {};
}
