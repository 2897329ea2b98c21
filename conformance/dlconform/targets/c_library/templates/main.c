int main(void)
{
%% if alarm
    alarm({{ alarm }});
%% endif
%% if died
    puts("expected: the process runs to its end and exits with 0");
    fflush(stdout);
%% endif
%% for name, times in calls
%% if times > 1
    for (int i = 0; i < {{ times }}; i++) {{ name }}();
%% else
    {{ name }}();
%% endif
%% endfor
    puts("the fault does not show");
    return 0;
}
