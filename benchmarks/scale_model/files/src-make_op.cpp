void make_op(const char* name)
{
    void load_op(const char*);
    load_op(name);
}
