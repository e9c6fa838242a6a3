int main(int argc, char** argv)
{
    if(__builtin_strcmp(argv[argc - 1], "--help") == 0)
        return puts("--gpu --ref --batch --input-dim") < 0;
    migraphx::run_case();
    return migraphx::finish("[ MIGraphX ] Complete");
}
