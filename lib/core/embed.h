/* Text files that are compiled into the program. */
#ifndef AS_CORE_EMBED_H
#define AS_CORE_EMBED_H

/* At file scope, defines the string `name` as the contents of the file at `path`, which is relative
 * to the top of the source tree. The assembler reads the file, so the compiler does not list it as
 * a dependency: add that to the Makefile. */
#define AS_EMBED(name, path)                                                                       \
    __asm__(".pushsection .rodata\n"                                                               \
            ".globl " #name "\n"                                                                   \
            ".hidden " #name "\n" #name ":\n"                                                      \
            ".incbin \"" path "\"\n"                                                               \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char(name)[]

#endif
